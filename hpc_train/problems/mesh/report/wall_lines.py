"""Wall values in 2-D as lines, which follow each body from face to face."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.spatial import KDTree

from hpc_train.geometry.grids import Array
from hpc_train.geometry.wall import Wall
from hpc_train.problems.mesh.report.case import PredictedCase
from hpc_train.problems.mesh.report.window import body_faces
from hpc_train.problems.painter import MOST_TARGETS
from hpc_train.runfiles.ensemble import NOMINAL, normal_width
from hpc_train.util.plotting.style import COLOURS, GREY, NotebookFigure, label_text

_NEIGHBOURS = 4  # The faces that are tried as the next one.
_MOST_BARS, _MOST_NAMED = 400, 4


@dataclass(frozen=True)
class Outline:
    faces: Array  # In their order, with the fluid on the right.
    is_closed: bool


def outlines(wall: Wall) -> list[Outline]:
    """The separate pieces of the wall that counts in the forces, from left to right."""
    faces = body_faces(wall)
    centres, lengths = wall.centres[faces], wall.areas[faces]
    half = _tangents(wall)[faces] * lengths[:, None] / 2
    ranks = list(range(1, min(_NEIGHBOURS, len(faces)) + 1))
    gaps, others = KDTree(centres - half).query(centres + half, ranks)
    own = np.arange(len(faces))[:, None].repeat(len(ranks), axis=1)
    joins = (others != own) & (gaps < 0.5 * (lengths[own] + lengths[others]))
    following: dict[int, int] = {}
    followers: set[int] = set()
    order = gaps[joins].argsort()  # Faces that meet exactly are joined first.
    for face, other in zip(own[joins][order].tolist(), others[joins][order].tolist(), strict=True):
        if face not in following and other not in followers:
            following[face] = other
            followers.add(other)
    found, left = [], set(range(len(faces)))
    for first in sorted(left, key=followers.__contains__):  # Open pieces start at their ends.
        chain, face = [], first
        while face in left:
            chain.append(face)
            left.remove(face)
            face = following.get(face, -1)
        if chain:
            found.append(Outline(faces[chain], face == first))
    return sorted(found, key=lambda outline: tuple(wall.centres[outline.faces].mean(0).round(9)))


def draw_walls(cases: Mapping[str, PredictedCase]) -> Figure:
    """A column for each of the titled cases, and a row for each wall quantity."""
    shown = [dict(islice(c.wall_quantities().items(), MOST_TARGETS)) for c in cases.values()]
    rows = max(map(len, shown))
    figure = NotebookFigure(
        figsize=(6 if len(cases) == 1 else 12, 0.6 + 2.5 * rows), layout="constrained"
    )
    columns = figure.subplots(rows, len(cases), sharex="col", squeeze=False).T
    for column, (title, case), quantities in zip(columns, cases.items(), shown, strict=True):
        pieces = outlines(case.mesh.wall)
        for axes, (label, names) in zip(column, quantities.items(), strict=False):
            _draw_quantity(axes, case, pieces, names)
            axes.set_ylabel(label_text(label))
            axes.yaxis.set_inverted(label == "Cp")  # By custom, suction is drawn upwards.
            axes.grid()
        column[0].set_title(label_text(title, 48), loc="left")
        column[-1].set_xlabel("x" if _are_bodies(pieces) else "distance along the wall")
        if 1 < len(pieces) <= _MOST_NAMED and not _are_bodies(pieces):
            column[0].legend()
    keys = [
        Line2D([], [], color=GREY, lw=3, alpha=0.4, label="truth"),
        Line2D([], [], color=GREY, lw=1.2, ls="--", label="prediction"),
    ]
    if any(case.files.has_spread for case in cases.values()):
        keys.append(Line2D([], [], color=GREY, ls="", marker="|", label=f"{NOMINAL:.0%} interval"))
    figure.legend(handles=keys, loc="outside upper center", ncols=3)
    return figure


def _draw_quantity(
    axes: Axes, case: PredictedCase, pieces: Sequence[Outline], names: Sequence[str]
) -> None:
    """A vector is drawn as its component along the wall, in the direction of the plot's axis."""
    wall = case.mesh.wall
    places, forward, lines = wall.centres[:, 0].copy(), _tangents(wall), []
    if _are_bodies(pieces):
        forward *= np.where(forward[:, :1] < 0, -1, 1)
        lines = [np.append(piece.faces, piece.faces[0]) for piece in pieces]
    else:
        for piece in pieces:
            first, last = wall.centres[piece.faces[[0, -1]], 0]
            direction = -1 if last < first else 1
            faces = piece.faces[::direction]
            forward[faces] *= direction
            places[faces] = wall.areas[faces].cumsum() - wall.areas[faces] / 2
            lines.append(faces)
    factors = forward.T if len(names) > 1 else 1
    truth, predicted, *spread = (
        factors * np.array([case.read(name + kind) for name in names]) for kind in case.kinds
    )
    for number, colour in enumerate(COLOURS[: len(lines)]):
        # One line draws all pieces of a colour. The index -1 gives a gap between two of them.
        faces = np.concatenate([np.append(own, -1) for own in lines[number :: len(COLOURS)]])
        x = np.where(faces < 0, np.nan, places[faces])
        label = "from ({:.3g}, {:.3g})".format(*wall.centres[faces[0]])
        axes.plot(x, truth.sum(0)[faces], color=colour, lw=3, alpha=0.4, label=label)
        axes.plot(x, y := predicted.sum(0)[faces], "--", color=colour, lw=1.2)
        if spread:
            some = slice(None, None, -(-len(faces) // _MOST_BARS))
            half = normal_width(NOMINAL) * np.linalg.norm(spread[0], axis=0)[faces]
            axes.vlines(x[some], (y - half)[some], (y + half)[some], colour, lw=0.6)


def _are_bodies(pieces: Sequence[Outline]) -> bool:
    return all(piece.is_closed for piece in pieces)


def _tangents(wall: Wall) -> Array:
    return np.asarray(wall.normals[:, ::-1] * [-1, 1])
