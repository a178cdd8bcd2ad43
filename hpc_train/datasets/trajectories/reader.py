"""Reading windows of frames from trajectories on a grid, and refusing faulty ones."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.datasets.axes import SAMPLE
from hpc_train.datasets.files import Fault, File, blaming, open_file
from hpc_train.datasets.files.unpacking import keeping_slabs
from hpc_train.datasets.find_files import set_folder
from hpc_train.datasets.frame_view import FrameView, OneFrame
from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.read_coordinates import read_frame
from hpc_train.datasets.reader import KEPT_OPEN, Reader, gap_fault
from hpc_train.datasets.shot_file import Shot, ShotFile
from hpc_train.datasets.trajectories.stored import (
    StoredTarget,
    check_still,
    evolving_targets,
    frames_at_once,
    unpadded_length,
)
from hpc_train.datasets.trajectories.times import Times, read_times
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array

_MASK_BYTES = 2**27  # For the trajectories' solids, at one bit per cell.

_Key = tuple[Path, int]  # A trajectory's file, and its position there.


class _ExactReader(Reader):
    def __reduce__(self) -> tuple[Any, ...]:
        return _ExactReader, (self.layout,)

    def precision(self, name: str) -> type:
        return np.float64


class TrajectoryReader:
    """Reads the trajectories of one layout. It keeps a few files open, so close it."""

    def __init__(self, layout: Layout) -> None:
        self.layout = replace(layout, has_time=True)
        self._steady = _ExactReader(self.layout)  # It sees one frame of each trajectory.
        self._open: dict[Path, File] = {}
        self._targets: dict[Path, list[StoredTarget]] = {}
        self._times: dict[_Key, Times] = {}
        self._solids: dict[_Key, bytes] = {}
        self._still: set[_Key] = set()  # Those whose inputs are known not to change in time.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open": {}}  # A process opens its own files.

    def close(self) -> None:
        self._steady.close()
        while self._open:
            self._open.popitem()[1].close()

    def times(self, shot: Shot) -> Times:
        """Its true length, without the missing frames that pad it in a file of many."""
        key = shot.path, shot.position
        if key not in self._times:
            with self._steady.opened(shot) as file:
                self._times[key] = self._read_times(file, shot)
        return self._times[key]

    def constants(self, shot: Shot) -> tuple[Array, Array]:
        """The fields of `layout.given` in float64, and which cells are fluid."""
        layout, steady, finest = self.layout, self._steady, self.layout.levels - 1
        length, key = self.times(shot).frames, (shot.path, shot.position)
        given, sdf = np.empty((len(layout.given), *layout.grid)), None
        with steady.opened(shot) as file:
            if key not in self._still:
                check_still(file, shot, layout, length)
            if layout.masked:
                flow = {name: steady.field(file, shot, name, finest) for name in layout.targets}
                sdf = steady.distance(file, shot, finest, flow)
            elif file.find(SDF):
                raise Fault("it has an SDF, and the set's first trajectories have none")
            for values, name in zip(given, layout.given, strict=True):
                is_walls = name == SDF and sdf is not None
                stored = sdf if is_walls else steady.stored_input(file, shot, name)
                values[...] = steady.without_gaps(np.asarray(stored), name, finest, sdf)
            fluid = np.ones(layout.grid, bool) if sdf is None else sdf > 0
            if not fluid.any():
                raise Fault("it has no fluid cell; SDF must be positive in the fluid")
        self._still.add(key)
        self._solids[key] = b"" if fluid.all() else np.packbits(~fluid).tobytes()
        if layout.masked and len(self._solids) > max(1, 8 * _MASK_BYTES // fluid.size):
            del self._solids[next(iter(self._solids))]
        return given, fluid

    def frames(self, shot: Shot, first: int, count: int, stride: int = 1) -> Array:
        """The targets on (frame, target, *grid), with 0 in solids; in float64 if so stored."""
        length, solid = self.times(shot).frames, self._solid(shot)
        targets, last = self._targets[shot.path], first + (count - 1) * stride
        dtype = np.float64 if any(target.is_double for target in targets) else np.float32
        window = np.empty((count, len(targets), *self.layout.grid), dtype)
        run = frames_at_once(self.layout.grid) if stride == 1 else 1
        with blaming(shot.path, shot.place), keeping_slabs():
            if count and not 0 <= first <= last < length:
                raise Fault(f"frames {first} to {last} are wanted, and it has 0 to {length - 1}")
            file = self._file(shot.path)
            for at in range(0, count, run):
                part, start = window[at : at + run], first + at * stride
                wanted = slice(start, start + len(part))
                for column, target in enumerate(targets):
                    part[:, column] = target.read(file, shot.position, wanted, dtype)
        if solid is not None:
            np.copyto(window, 0, where=solid)
        if count and np.isnan(window.min()):
            at, column = np.argwhere(np.isnan(window).reshape(count, len(targets), -1).any(2))[0]
            with blaming(shot.path, f"{shot.place}, frame {first + at * stride}"):
                gaps = np.isnan(window[at, column])
                raise gap_fault(self.layout.targets[column], gaps, is_masked=self.layout.masked)
        return window

    def frame_of(self, shot: Shot) -> Frame:
        """Where its cells lie, and the fields' units and long names."""
        layout = self.layout
        spacing = layout.spacing or (1 / max(layout.grid),) * layout.dim
        if layout.masked:  # The distance grows by a cell's size from cell to cell.
            sdf = self.constants(shot)[0][layout.given.index(SDF)]
            step = max(float(np.abs(np.diff(sdf, axis=axis)).max()) for axis in range(sdf.ndim))
            spacing = tuple(own * step / max(spacing) for own in spacing) if step else spacing
        return read_frame(shot, layout, set_folder(shot.path), spacing)

    def reference(self, shot: Shot) -> tuple[float, float] | None:
        """The length and the speed that turn a frequency into a Strouhal number, if stated."""
        with self._steady.opened(shot) as file:
            length, speed = (file.parameter(f"reference_{n}", shot) for n in ("length", "speed"))
        return (length, speed) if length and speed else None

    def _file(self, path: Path) -> File:
        self._open[path] = file = self._open.pop(path, None) or open_file(path)
        if len(self._open) > KEPT_OPEN:
            self._open.pop(next(iter(self._open))).close()
        return file

    def _solid(self, shot: Shot) -> Array | None:
        key, grid = (shot.path, shot.position), self.layout.grid
        if not self.layout.masked:
            return None
        if key not in self._solids:
            self.constants(shot)
        if not (bits := self._solids[key]):
            return None
        cells = np.unpackbits(np.frombuffer(bits, np.uint8), count=math.prod(grid))
        return cells.view(bool).reshape(grid)

    def _read_times(self, file: ShotFile, shot: Shot) -> Times:
        assert isinstance(file.file, FrameView)
        whole, variables = file.file.whole, evolving_targets(file, self.layout.targets)
        if shot.path not in self._targets:
            grid = self.layout.grid
            self._targets[shot.path] = [StoredTarget.of(file, shot, v, grid) for v in variables]
        lead, sample = variables[0], (shot.position, shot.count)
        if not isinstance(lead, OneFrame):
            return read_times(whole, 1, "", sample=sample)
        length = lead.frames
        if shot.count > 1 or SAMPLE in map(file.axes.role_by_name, lead.axis_names()):
            length = unpadded_length(whole, self._targets[shot.path], shot.position, length)
        axis_name = lead.whole.axis_names()[lead.time_axis]
        return read_times(whole, lead.frames, axis_name, sample=sample, length=length)
