"""Walls that come without a volume mesh: outlines, and surfaces such as an STL file's."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.path import Path as ClosedLine

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.body_measures import measure_body
from hpc_train.geometry.canvas import Canvas, Pose, placed
from hpc_train.geometry.grids import Array
from hpc_train.geometry.outline_files import (
    MAX_BYTES,
    chord_of,
    is_section,
    read_polygons,
    read_section,
)
from hpc_train.geometry.wall import Polygons, Wall
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.sources import SourceError
from hpc_train.problems.mesh.predict.training_range import TrainingRange
from hpc_train.problems.mesh.sizes import sizes_of
from hpc_train.problems.mesh.surface import Surface
from hpc_train.problems.mesh.tensor_wall import edge_lengths

_MEASURED_FACES = 200


def outline_case(name: str, path: Path, pose: Pose, training: TrainingRange) -> MeshCase:
    if training.layout.dim != 2:
        raise SourceError("it is a 2-D outline, and the run's shots are 3-D. Give an STL file.")
    notes: list[str] = []
    with path.open("rb") as file:
        content, suffix = file.read(MAX_BYTES + 1), path.suffix.lower()
    is_airfoil = suffix == ".dat" or (suffix == ".txt" and is_section(content))
    try:
        rings = [read_section(content, notes)] if is_airfoil else read_polygons(content, notes)
    except ValueError as error:
        raise SourceError(f"{str(error).rstrip('.')}.") from None
    canvas = Canvas((1, 1), (0, 0), (1, 1), airfoil=_usual_pose(training))
    if is_airfoil:
        pose = _airfoil_pose(rings[0], canvas, pose, training)
    elif pose.angle and not pose.position:
        pose = _turned_as_in_training(rings, canvas, pose, training)
    if pose.angle is not None and pose.position:
        middle = ", ".join(f"{round(along, 9) + 0:.4g}" for along in pose.position)
        chord = f", chord {pose.chord:.4g}" if pose.chord else ""
        notes.append(f"{name}: angle {pose.angle:g} degrees{chord}, middle at ({middle}).")
    wall = _wall_of_rings(rings, canvas, pose, is_airfoil)
    return MeshCase(name, MeshShot(np.zeros((0, 2)), wall), [0, 1], notes=notes)


def _airfoil_pose(ring: Array, canvas: Canvas, asked: Pose, training: TrainingRange) -> Pose:
    pose = canvas.usual(asked)
    if not asked.chord:  # That of a pose is along x, and the file's section may be tilted.
        pose = replace(pose, chord=(pose.chord or 0) * float(np.ptp(ring[:, 0])) / chord_of(ring))
        # The box round the training walls gives their chord only roughly.
        if (
            place := training.conditions.place
        ) and canvas.airfoil.chord != training.reference.length:
            body = _measure_outline(_wall_of_rings([ring], canvas, pose, is_airfoil=True))
            pose = replace(pose, chord=(pose.chord or 0) * place.scale(body))
    if asked.position:
        return pose
    wall = _wall_of_rings([ring], canvas, pose, is_airfoil=True)
    if (shift := _usual_shift(wall, training)) is None:
        shift = training.best_shift(wall)
    return replace(pose, position=tuple(shift + pose.position))


def _turned_as_in_training(
    rings: list[Array], canvas: Canvas, pose: Pose, training: TrainingRange
) -> Pose:
    """A polygon turns about the same point as the training bodies, or else about its middle."""
    before, after = (
        _usual_shift(_wall_of_rings(rings, canvas, own, is_airfoil=False), training)
        for own in (replace(pose, angle=None), pose)
    )
    if before is None or after is None:
        return pose
    corners = np.concatenate(rings)
    return replace(pose, position=tuple((corners.min(0) + corners.max(0)) / 2 + after - before))


def _usual_shift(wall: Wall, training: TrainingRange) -> Array | None:
    place = training.conditions.place
    return place.shift(_measure_outline(wall)) if place else None


def _wall_of_rings(rings: list[Array], canvas: Canvas, pose: Pose, is_airfoil: bool) -> Wall:
    """The normals point out of the bodies. A ring that holds others is a container."""
    corners = placed(rings, canvas, pose, is_airfoil)[1][:, ::-1]
    rings = np.split(corners, np.cumsum([len(ring) for ring in rings])[:-1])
    depths = [
        sum(ClosedLine(o).contains_points(r).all() for o in rings if o is not r) for r in rings
    ]
    parts = []
    for ring, depth in zip(rings, depths, strict=True):
        segments = np.stack([ring, np.roll(ring, -1, axis=0)], axis=1)
        is_clockwise = np.linalg.det(segments - ring[0]).sum() < 0
        holds_fluid = max(depths) > 0 and depth % 2 == 0
        parts.append(segments[:, ::-1] if is_clockwise != holds_fluid else segments)
    patches = np.repeat(np.arange(len(rings)), [len(ring) for ring in rings])
    names = [f"body{number + 1}" for number in range(len(rings))]
    return wall_of_corners(np.concatenate(parts), patches, names)


def _measure_outline(wall: Wall) -> dict[str, float]:
    """A file may have long edges, which are split first."""
    wall = _split(wall, wall.areas.sum() / _MEASURED_FACES)
    return measure_body(wall.centres, wall.areas)


def _usual_pose(training: TrainingRange) -> Pose:
    """An airfoil's file says nothing of size and place, so it gets those of the training walls."""
    middle, (chord, _) = training.usual_box()
    length = training.reference.length or 0  # A box is shorter than the chord of a turned airfoil.
    return Pose(chord=length if chord <= length < 1.2 * chord else chord, position=tuple(middle))


def wall_of_corners(
    corners: Array, patches: Array | None = None, names: Sequence[str] = ()
) -> Wall:
    """From the corners of segments or polygons, on (face, corner, axis)."""
    count, size, dim = corners.shape
    order = np.arange(count * size).reshape(count, size)
    return Wall.of(Polygons.regular(corners.reshape(-1, dim), order), patches, names)


def fit_to_training(case: MeshCase, training: TrainingRange) -> None:
    """Turn the normals to the side that the fluid was on in training, and split large faces."""
    shot, wall = case.shot, case.shot.wall
    if not wall.polygons:
        return
    # The importer's advice on the fluid's side does not apply, since the run decides it.
    case.notes = [note for note in case.notes if "--fluid_side" not in note]
    case.warnings.pop("open surface", None)
    if sizes_of(shot)["volume"] * training.fluid_side < 0:
        shot.wall = wall = replace(wall, normals=-wall.normals, polygons=wall.polygons.flipped())
        side = "outside" if training.fluid_side > 0 else "inside"
        case.notes.append(f"The fluid is taken to be {side} the wall, as in training.")
    longest = training.encoding.lengths.longest_bare_edge(wall.areas.sum())
    assert wall.polygons is not None
    if (
        not shot.face_fields
        and edge_lengths(wall.polygons.nodes[wall.polygons.edges()]).max() > longest
    ):
        shot.wall = _split(wall, longest)
        case.notes.append("The wall's larger faces are split, to resolve its pressure and shear.")


def _split(wall: Wall, longest: float) -> Wall:
    assert wall.polygons is not None
    patches = np.zeros(len(wall), int) if wall.patches is None else wall.patches
    origin, numbers = np.zeros(wall.centres.shape[1]), np.unique(patches)
    pieces = []
    for number in numbers:
        own = Wall.of(wall.polygons.select(np.flatnonzero(patches == number)))
        pieces.append(Surface.of_wall(own, origin, 1.0, longest).elements.numpy())
    owners = np.repeat(numbers, [len(own) for own in pieces])
    return wall_of_corners(np.concatenate(pieces), owners, wall.patch_names)
