"""The plots of `optimise`. Shapes are drawn in the coordinates of their file."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from hpc_train.geometry.grids import Array
from hpc_train.geometry.simplices import bodies_of
from hpc_train.runfiles.optimisation import Optimisation
from hpc_train.util.plotting.style import COLOURS, GREY, NotebookFigure, chart, finish, label_text

Walls = Mapping[str, Array]  # The arrays of walls.npz.
_LOOKS = {"before": GREY, "after": COLOURS[0]}
_MOST_CONDITIONS = 3
# Each view has its horizontal and its vertical axis, and the side that it is seen from.
_VIEWS = {"From the side": (0, 1, 1), "From above": (0, 2, 1), "From the front": (2, 1, -1)}


def _wide(height: float) -> Figure:
    return NotebookFigure(figsize=(11, height), layout="constrained")


def _draw_segments(axes: Axes, segments: Array, when: str, has_label: bool = True) -> None:
    label = when if has_label else None
    axes.add_collection(LineCollection(list(segments), color=_LOOKS[when], label=label))
    axes.autoscale()
    axes.set_aspect("equal", "datalim")


def draw_outlines(walls: Walls) -> Figure:
    length, height = np.ptp(np.vstack([walls[f"nodes_{when}"] for when in _LOOKS]), axis=0)
    axes = _wide(min(5, 1.3 + 10 * height / length)).add_subplot(xlabel="x", ylabel="y")
    for when in _LOOKS:
        _draw_segments(axes, walls[f"nodes_{when}"][walls["faces"]], when)
    axes.grid()
    return finish(axes)


def draw_pressures(walls: Walls, conditions: Sequence[str]) -> Figure:
    """Of many conditions: the first, the middle one and the last."""
    shown = np.unique(np.linspace(0, len(conditions) - 1, _MOST_CONDITIONS).round().astype(int))
    figure, name, faces = _wide(3.6), str(walls["pressure_name"]), walls["faces"]
    body = bodies_of(faces)[faces[:, 0]]
    for axes, number in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        for when, colour in _LOOKS.items():
            x = walls[f"nodes_{when}"][faces].mean(1)[:, 0]
            for own in range(body.max() + 1):
                label = when if number == own == 0 else None
                pressure = walls[f"pressures_{when}"][number]
                axes.plot(x[body == own], pressure[body == own], color=colour, label=label)
        axes.set(xlabel="x", ylabel=name)
        axes.set_title(label_text(conditions[number]), loc="left")
        axes.yaxis.set_inverted(name == "Cp")  # By custom, suction is drawn upwards.
        axes.grid()
    return finish(figure.axes[0])


def draw_cuts(walls: Walls) -> Figure:
    figure, nodes = _wide(3.4), walls["nodes_before"]
    middle = (nodes.min(0) + nodes.max(0)) / 2 + 1e-7 * np.ptp(nodes, axis=0)  # Beside any node.
    for axes, (across, up, _) in zip(figure.subplots(1, 3), _VIEWS.values(), strict=True):
        normal = 3 - across - up
        for when in _LOOKS:
            first = walls[f"nodes_{when}"][walls["faces"]]
            second = np.roll(first, -1, axis=1)
            a, b = first[..., normal] - middle[normal], second[..., normal] - middle[normal]
            is_cut = (a > 0) != (b > 0)
            share = (a[is_cut] / (a - b)[is_cut])[:, None]
            ends = (1 - share) * first[is_cut] + share * second[is_cut]
            _draw_segments(axes, ends[:, [across, up]].reshape(-1, 2, 2), when, normal == 2)
        axes.set(xlabel="xyz"[across], ylabel="xyz"[up])
        axes.grid()
    return finish(figure.axes[0])


def draw_surfaces(walls: Walls) -> Figure:
    figure = _wide(5.6)
    grid = figure.subplots(2, 3, sharex="col", sharey="col")
    both = [walls[f"pressures_{when}"][0] for when in _LOOKS]
    scale = Normalize(np.min(both), np.max(both))
    for row, when, pressure in zip(grid, _LOOKS, both, strict=True):
        corners = walls[f"nodes_{when}"][walls["faces"]]
        for axes, (title, (across, up, side)) in zip(row, _VIEWS.items(), strict=True):
            order = np.argsort(side * corners[..., 3 - across - up].mean(1))  # The nearest is last.
            faces = PolyCollection(
                list(corners[order][..., [across, up]]), norm=scale, edgecolors="face"
            )
            faces.set_array(pressure[order])
            axes.add_collection(faces)
            axes.autoscale()
            axes.set(xlabel="xyz"[across], ylabel="xyz"[up], aspect="equal")
            axes.set_title(f"{title}, {when}", loc="left")
    figure.colorbar(faces, ax=grid, label=str(walls["pressure_name"]), shrink=0.8)
    return figure


def draw_history(record: Optimisation, name: str) -> Figure:
    """One line for each search, and for the objective the solver's value at its end."""
    axes = chart("iteration", record.objective if name == "objective" else name, whole_x=True)
    done, checks = 0, []
    for shape in record.shapes:
        if shape.history:
            values = [row[name] for row in shape.history]
            label = None if done else "model"
            axes.plot(done + np.arange(len(values)), values, ".-", color=COLOURS[0], label=label)
            done += len(values)
        if shape.solved and name == "objective":
            checks.append((max(0, done - 1), shape.solved.objective))
    if checks:
        axes.plot(*zip(*checks, strict=True), "D", color=COLOURS[3], markersize=5, label="solver")
    if name != "objective":
        axes.axhline(1, color=GREY, linestyle="--", linewidth=1, label="predict warns")
    return finish(axes)
