"""A solved case as rows of numbers, held in memory or read from its file as they are drawn.

A point's row holds its features and then its targets. A face's row also holds what an error of each
target on that face adds to the error of each load.
"""

from collections import OrderedDict
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from hpc_train.datasets.meshes.rows import read_rows
from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.shared_reading import ShotReading
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.staging import stamp
from hpc_train.distributed.host_memory import HostMemory
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import integrate_loads
from hpc_train.problems.mesh.encoding import Encoding, Features
from hpc_train.problems.mesh.layout import columns
from hpc_train.problems.mesh.mesh_set import MeshSet
from hpc_train.problems.mesh.summary import ShotSummary
from hpc_train.util.errors import InputError

_CACHED_FACES = 2_000_000  # A process that streams keeps walls of so many faces, about 1 GB.


class Case(Protocol):
    summary: ShotSummary

    def code(self) -> Array: ...
    def points(self, rows: Array) -> Array: ...
    def faces(self, rows: Array) -> Array: ...


def row_widths(encoding: Encoding) -> tuple[int, int]:
    """Of a point and of a face."""
    targets, features = encoding.layout.targets, len(encoding.feature_means)
    per_face_target = 1 + len(encoding.targets.loads)
    return features + len(targets.points), features + len(targets.faces) * per_face_target


def point_truth(fields: dict[str, Array], count: int, encoding: Encoding) -> Array:
    return encoding.targets.scaled(columns(fields, encoding.layout.targets.points, count), 0)


def face_truth(shot: MeshShot, rows: Array, encoding: Encoding, summary: ShotSummary) -> Array:
    """A load's columns are scaled so that the mean over the faces gives the scored error."""
    names, scaling, wall = encoding.layout.targets, encoding.targets, shot.wall
    start, fields = len(names.points), {n: shot.face_fields[n][rows] for n in names.faces}
    parts = [scaling.scaled(columns(fields, names.faces, len(rows)), start)]
    # With each face as a wall of its own, the integral gives what that face adds.
    alone = (wall.centres[rows, None], wall.normals[rows, None], wall.force_areas[rows, None])
    reference, zeros = replace(shot.reference, pressure=0.0), np.zeros((len(rows), 1))
    for name, scale in zip(names.faces, scaling.scales[start:], strict=False):
        unit = dict.fromkeys(names.faces, zeros) | {name: zeros + scale}
        loads = dict.fromkeys(scaling.loads, zeros[:, 0]) | integrate_loads(*alone, unit, reference)
        each = columns(loads, scaling.loads, len(rows))
        parts.append(np.nan_to_num(each * len(wall) / scaling.load_units(summary)))
    return np.hstack(parts, dtype=np.float32)


class LoadedCase:
    """Computes its rows from a shot in memory."""

    def __init__(self, shot: MeshShot, summary: ShotSummary, encoding: Encoding) -> None:
        self.summary, self._encoding = summary, encoding
        self.features = Features(shot, encoding.layout, encoding.lengths)
        self._code = encoding.code(summary.parameters, self.features.surface)

    def code(self) -> Array:
        return self._code

    def points(self, rows: Array) -> Array:
        shot = self.features.shot
        return self.at(shot.points[rows], {k: own[rows] for k, own in shot.point_fields.items()})

    def at(self, positions: Array, fields: dict[str, Array]) -> Array:
        if not len(positions):
            return np.zeros((0, row_widths(self._encoding)[0]), np.float32)
        truth = point_truth(fields, len(positions), self._encoding)
        return np.hstack([self.features.at(positions, fields), truth])

    def faces(self, rows: Array) -> Array:
        if not len(rows):
            return np.zeros((0, row_widths(self._encoding)[1]), np.float32)
        truth = face_truth(self.features.shot, rows, self._encoding, self.summary)
        return np.hstack([self.features.of_faces(rows), truth])


@dataclass
class HeldCase:
    """All its rows are in memory."""

    summary: ShotSummary
    own_code: Array
    point_rows: Array
    face_rows: Array

    def code(self) -> Array:
        return self.own_code

    def points(self, rows: Array) -> Array:
        return self.point_rows.take(rows, axis=0)

    def faces(self, rows: Array) -> Array:
        return self.face_rows.take(rows, axis=0)


class Walls:
    """The cases that a streaming process has used last, without their points."""

    def __init__(self, data: MeshSet, encoding: Encoding) -> None:
        self.data, self._encoding = data, encoding
        self._cases: OrderedDict[Shot, LoadedCase] = OrderedDict()
        self._faces = 0

    def of(self, shot: Shot) -> LoadedCase:
        summary = self.data.summaries[shot]
        if shot not in self._cases:
            whole = self.data.read(shot)
            wall = replace(whole, points=whole.points[:0].copy(), point_fields={})
            self._cases[shot] = LoadedCase(wall, summary, self._encoding)
            self._faces += len(whole.wall)
        self._cases.move_to_end(shot)
        while self._faces > _CACHED_FACES and len(self._cases) > 1:
            self._faces -= len(self._cases.popitem(last=False)[1].features.shot.wall)
        return self._cases[shot]


class StreamedCase:
    """Reads only the points that are drawn."""

    def __init__(self, shot: Shot, walls: Walls) -> None:
        self.summary, self._shot, self._walls = walls.data.summaries[shot], shot, walls

    def code(self) -> Array:
        return self._walls.of(self._shot).code()

    def points(self, rows: Array) -> Array:
        data, path = self._walls.data, self._shot.path
        if not path.exists() or stamp(path) != self.summary.stamp:
            raise InputError(f"{path} has changed, or is gone.")
        axes = "xyz"[: data.layout.dim]
        names = [*axes, *data.layout.inputs.points, *data.layout.targets.points]
        fields = read_rows(path, names, rows, data.options.rename) if len(rows) else {}
        positions = columns(fields, axes if fields else (), len(rows))
        return self._walls.of(self._shot).at(positions, fields)

    def faces(self, rows: Array) -> Array:
        return self._walls.of(self._shot).faces(rows)


def held_bytes(data: MeshSet, encoding: Encoding) -> int:
    per_point, per_face = row_widths(encoding)
    summaries = (data.summaries[shot] for shot in data.shots)
    return 4 * sum(own.points * per_point + own.faces * per_face for own in summaries)


def hold_cases(data: MeshSet, encoding: Encoding, reading: ShotReading) -> dict[Shot, Case]:
    """Each case's rows are computed by one rank, and each host keeps one copy."""
    memory = HostMemory(held_bytes(data, encoding), reading.comm)
    free, tables = memory.bytes.view(np.float32), {}
    for shot in data.shots:
        summary, own = data.summaries[shot], []
        for count, width in zip((summary.points, summary.faces), row_widths(encoding), strict=True):
            own.append(free[: count * width].reshape(count, width))
            free = free[count * width :]
        tables[shot] = own

    def fill(shot: Shot) -> Array:
        case = LoadedCase(data.read(shot), data.summaries[shot], encoding)
        for table, compute in zip(tables[shot], (case.points, case.faces), strict=True):
            table[:] = compute(np.arange(len(table)))
        return case.code()

    codes = reading.gathered("Preparing", data.shots, fill)
    memory.complete()
    pairs = zip(data.shots, codes, strict=True)
    return {shot: HeldCase(data.summaries[shot], code, *tables[shot]) for shot, code in pairs}


def stream_cases(data: MeshSet, encoding: Encoding) -> dict[Shot, Case]:
    walls = Walls(data, encoding)
    return {shot: StreamedCase(shot, walls) for shot in data.shots}
