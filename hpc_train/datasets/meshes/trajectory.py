"""Flows that change in time on a fixed mesh: reading their frames, and writing them one by one.

`read_mesh_shot(path, frame=K)` gives the geometry and the parameters, with one frame's fields.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.datasets.files import Fault, File, blaming, open_file
from hpc_train.datasets.meshes.frames import MeshVariables, OneFrame
from hpc_train.datasets.meshes.reader import is_mesh_shot, values_of
from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.meshes.shot_file import new_mesh_shot
from hpc_train.datasets.trajectories.times import Times, read_times
from hpc_train.datasets.trajectories.writer import TrajectoryWriter
from hpc_train.geometry.grids import Array
from hpc_train.util.errors import InputError, suggest
from hpc_train.util.netcdf import Attribute

_KEPT_OPEN = 16


def is_mesh_trajectory(path: Path) -> bool:
    """Whether it is a mesh shot with a field that has more than one frame. Never raises."""
    if is_mesh_shot(path):
        with suppress(InputError), blaming(path), closing(open_file(path)) as file:
            variables = MeshVariables(file)
            return variables.frames > 1 and bool(variables.evolving)
    return False


class MeshTrajectoryReader:
    """It keeps a few files open, so close it. A shot without a time axis has one frame."""

    def __init__(self, rename: Mapping[str, str] | None = None) -> None:
        self._rename = rename
        self._open: dict[Path, tuple[File, MeshVariables]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return MeshTrajectoryReader, (self._rename,)  # A process opens its own files.

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][0].close()

    def times(self, path: Path) -> Times:
        with blaming(path):
            file, variables = self._opened(path)
            return read_times(file, variables.frames, variables.axis_name)

    def changing(self, path: Path) -> list[str]:
        """The fields and the numbers that are stored with a time axis."""
        with blaming(path):
            return list(self._opened(path)[1].time_axes)

    def frames(
        self, path: Path, names: Sequence[str], first: int, count: int, stride: int = 1
    ) -> dict[str, Array]:
        """Fields on (count, point) or (count, face), and numbers on (count,), as they are stored.

        Only those frames are read. What has no time axis is repeated, and gaps are refused.
        """
        frames = range(first, first + count * stride, stride)
        with blaming(path):
            variables = self._opened(path)[1]
            if not 0 <= first <= frames[-1] < variables.frames:
                raise Fault(f"it has {variables.frames} frames, and not {first} to {frames[-1]}")
            for name in (name for name in names if name not in variables.stored):
                raise Fault(f"it has no {name}.{suggest(name, variables.stored)}")
        found = {}
        for name in names:
            variable, rows = variables.stored[name], []
            axis = variables.time_axes.get(name)
            for frame in frames[:1] if axis is None else frames:
                with blaming(path, f", frame {frame}"):
                    own = variable if axis is None else OneFrame(variable, axis, frame)
                    rows.append(values_of(own))
            found[name] = np.stack(rows * count if axis is None else rows)
        return found

    def _opened(self, path: Path) -> tuple[File, MeshVariables]:
        if not (entry := self._open.pop(path, None)):
            file = open_file(path)
            try:
                entry = file, MeshVariables(file, self._rename)
            except BaseException:
                file.close()
                raise
        self._open[path] = entry
        if len(self._open) > _KEPT_OPEN:
            self._open.pop(next(iter(self._open)))[0].close()
        return entry


@contextmanager
def new_mesh_trajectory(
    path: Path, fixed: MeshShot, attributes: Mapping[str, Attribute], time_units: str = ""
) -> Iterator[Callable[[float, MeshShot], None]]:
    """Writes all of `fixed` without a time axis, and yields a function that adds a frame.

    That takes the time and a shot, whose fields and `results` go on the time axis. The file
    appears when the block ends without an error.
    """
    with new_mesh_shot(path, fixed, attributes) as file:
        writer = TrajectoryWriter(file, ("point",), time_units)

        def add(time: float, frame: MeshShot) -> None:
            on_faces = dict.fromkeys(frame.face_fields, ("face",))
            writer.add(time, frame.point_fields | frame.face_fields | frame.results, on_faces)
            for name in frame.results if writer.frames == 1 else ():
                file[name].role = "result"

        yield add
