"""Tables of points without cells as mesh shots."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import KDTree, QhullError

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import WALL_PRESSURE
from hpc_train.geometry.surfaces import faces_between
from hpc_train.geometry.wall import Polygons, Wall
from hpc_train.importers.conventions import VELOCITY, renamed, with_usual_names
from hpc_train.importers.mesh_shots.case import MeshCase, with_stated
from hpc_train.importers.mesh_shots.surface import set_surface
from hpc_train.importers.mesh_shots.table import stated_values
from hpc_train.importers.mesh_shots.wall_fields import FirstCell, add_wall_fields, is_wall_field
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import Source, SourceError, check_bytes, files
from hpc_train.util.tables.columns import read_named_columns

CREDIT = ""
SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
_AT_REST = 1e-10  # Of the greatest speed.
_STRAY_SHARE = 0.02  # Of the wall's rows. A point in a sharp corner may be in no face.


def find(place: Path, settings: Settings) -> list[Source]:
    table = settings.parameters and settings.parameters.resolve()
    return [source for source in files(place, SUFFIXES) if source.path.resolve() != table]


def read(source: Source, settings: Settings) -> Iterator[MeshCase]:
    check_bytes(source.path.stat().st_size, "it", "Write fewer columns or digits.")
    notes: list[str] = []
    try:
        columns = read_named_columns(source.path, notes)
    except ValueError as error:
        raise SourceError(f"{error}.") from None
    rename = {o: n for o, n in settings.rename.items() if settings.with_fields or o in columns}
    columns = {new: columns[old] for old, new in renamed(list(columns), rename).items()}
    if not {"x", "y"} <= columns.keys():
        raise SourceError("its columns x and y must hold numbers.")
    points = np.stack([columns.pop(axis, np.zeros_like(columns["x"])) for axis in "zyx"][::-1], 1)
    case = case_of_points(source.name, points, with_usual_names(columns), settings)
    case.notes[:0] = notes
    yield case


def case_of_points(
    name: str, points: Array, fields: dict[str, Array], settings: Settings
) -> MeshCase:
    """`points` have three coordinates, and `fields` have our names and the source's axes."""
    extent = np.ptp(points, axis=0)
    axes = [int(axis) for axis in np.flatnonzero(extent > 1e-9 * extent.max())]
    axes = axes if len(axes) > 1 else [0, 1]
    stated, dim = stated_values(name, settings), len(axes)
    case = MeshCase(name, MeshShot(points[:, axes], Wall.empty(dim)), axes)
    shot, fields = case.shot, _in_own_axes(fields, axes, case.notes)
    shot.reference = with_stated(shot.reference, stated)
    given = [fields.pop(own, None) for own in ("area", *(f"normal_{a}" for a in "xyz"[:dim]))]
    faces = [own for own in given if own is not None] if all(o is not None for o in given) else []
    is_wall = _wall_rows(case, fields, has_faces=bool(faces))
    if not is_wall.all() and settings.with_fields:
        shot.point_fields = {n: own for n, own in fields.items() if not is_wall_field(n)}
    if not is_wall.any():
        case.notes.append("It has no wall: no row has a velocity of 0, or 1 in a column `wall`.")
        return case

    over = None
    if faces:
        over = _given_faces(case, is_wall, np.stack(faces, axis=1)[is_wall])
        on_faces = {name: values[is_wall] for name, values in fields.items()}
    elif is_wall.all():
        outline = _outline(shot.points)
        means = {name: outline.mean(values) for name, values in fields.items()}
        on_faces = set_surface(case, outline, means, settings)
    else:
        polygons, over = _joined_faces(case, is_wall)
        on_faces = {name: polygons.mean(values) for name, values in fields.items()}
    first_cell = None
    if over is not None and (velocity := case.vectors(fields, VELOCITY)) is not None:
        heights = ((shot.points[over].mean(axis=1) - shot.wall.centres) * shot.wall.normals).sum(
            axis=1
        )
        first_cell = FirstCell(velocity[over].mean(axis=1), heights)
    if is_wall.all():
        shot.points = np.zeros((0, dim))
    if settings.with_fields:
        add_wall_fields(case, on_faces, first_cell, stated.get("viscosity"))
    return case


def _in_own_axes(fields: dict[str, Array], axes: list[int], notes: list[str]) -> dict[str, Array]:
    """In 2-D, vectors lose their component across the plane."""
    if len(axes) == 3:
        return dict(fields)
    if axes != [0, 1]:
        notes.append(f"The table's {'xyz'[axes[0]]} and {'xyz'[axes[1]]} become x and y.")
    stems = {name[:-1] for name in fields if name.endswith(("_x", "_y", "_z"))}
    fields = dict(fields)
    for names in (VELOCITY, *([stem + axis for axis in "xyz"] for stem in sorted(stems))):
        if all(names[axis] in fields for axis in axes):
            kept = [fields[names[axis]] for axis in axes]
            fields.pop(names[2], None)
            fields |= dict(zip(names, kept, strict=False))
    return fields


def _wall_rows(case: MeshCase, fields: dict[str, Array], *, has_faces: bool) -> Array:
    if marked := [name for name in fields if name.lower() == "wall"]:
        return np.asarray(fields.pop(marked[0]) != 0)
    velocity = case.vectors(fields, VELOCITY)
    if velocity is None:
        return np.full(len(case.shot.points), has_faces or WALL_PRESSURE in fields)
    speeds = np.abs(velocity).max(axis=1)
    return np.asarray(speeds <= _AT_REST * speeds.max())


def _given_faces(case: MeshCase, is_wall: Array, columns: Array) -> Array | None:
    """Each wall row is a face, with its area and normal. Returns the fluid's row nearest to it."""
    points, lengths = case.shot.points, np.linalg.norm(columns[:, 1:], axis=1, keepdims=True)
    if not lengths.all():
        raise SourceError("a row on the wall has a normal of 0. Give each its own.")
    centres, normals, over = points[is_wall], columns[:, 1:] / lengths, None
    if len(fluid := np.flatnonzero(~is_wall)):
        over = fluid[KDTree(points[fluid]).query(centres)[1]]
        is_reversed = np.median(((points[over] - centres) * normals).sum(axis=1)) < 0
    else:
        is_reversed = False
        case.notes.append("Its normals are taken to point into the fluid.")
    case.shot.wall = Wall(centres, -normals if is_reversed else normals, columns[:, 0])
    return None if over is None else over[:, None]


def _outline(points: Array) -> Polygons:
    """The closed line through the rows of a table that is all wall."""
    remedy = "Add the columns area and normal_x, normal_y"
    if points.shape[1] == 3:
        raise SourceError(f"all its rows are on a wall, which has no faces. {remedy}, normal_z.")
    rows = np.arange(len(points))
    outline = Polygons.regular(points, np.stack([rows, np.roll(rows, -1)], axis=1))
    steps = np.linalg.norm(outline.centres_and_area_vectors()[1], axis=1)
    tree = KDTree(points)
    shortest = minimum_spanning_tree(tree.sparse_distance_matrix(tree, steps.max())).sum()
    # Both sides of a thin body are little longer than twice the shortest tree that joins them.
    if len(points) < 3 or steps.sum() > 2.2 * shortest or steps.max() > 0.3 * steps.sum():
        raise SourceError(
            f"all its rows are on a wall, but do not go round one body in order. {remedy}."
        )
    return outline


def _joined_faces(case: MeshCase, is_wall: Array) -> tuple[Polygons, Array]:
    try:
        polygons, over = faces_between(case.shot.points, is_wall)
    except QhullError:
        raise SourceError("its points are too few, or all on one line or plane.") from None
    if not len(over):
        raise SourceError(
            f"its {is_wall.sum()} rows on a wall form no face. Mark the wall's rows with 1 in a "
            "column `wall`, and the others with 0."
        )
    case.shot.wall = Wall.of(polygons)
    case.notes.append("The wall's faces are made by joining its neighbouring rows.")
    places = len(np.unique(case.shot.points[is_wall], axis=0))
    if (stray := places - len(np.unique(polygons.corners))) > _STRAY_SHARE * places + 4:
        case.warnings["stray wall points"] = (
            f"{stray} rows on a wall touch no fluid. Remove those that are inside a solid, or mark "
            "the wall in a column `wall`."
        )
    return polygons, over
