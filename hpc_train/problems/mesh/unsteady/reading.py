"""The trajectories of a mesh set, their default inputs and targets, and their frames as states."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.meshes.trajectory import MeshTrajectoryReader
from hpc_train.datasets.shot_file import Shot
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.layout import MeshLayout, choose_layout
from hpc_train.problems.mesh.mesh_set import MeshSet, open_set
from hpc_train.problems.mesh.options import MeshOptions
from hpc_train.util.errors import InputError

MAX_PLACES = 2_000_000  # Points and faces. A rollout holds about 1 kB for each.
_BLOCK_VALUES = 2**20


@dataclass(frozen=True)
class TrajectorySet(MeshSet):
    """To the code for steady meshes, each trajectory is one of its frames: by default its last."""

    shown_frames: Mapping[Shot, int] = field(default_factory=dict)

    def read(self, shot: Shot, *, drawing: bool = False) -> MeshShot:
        frame = self.shown_frames.get(shot, -1)
        return self.layout.read(shot.path, self.options.rename, drawing=drawing, frame=frame)


def open_trajectories(options: MeshOptions, layout: MeshLayout | None = None) -> TrajectorySet:
    found = open_set(options, layout, _choose_layout)
    return TrajectorySet(found.options, found.layout, found.splits)


def _choose_layout(source: Path, options: MeshOptions) -> MeshLayout:
    """By default the fields with a time axis are the targets, and the others are inputs."""
    with closing(MeshTrajectoryReader(options.rename)) as reader:
        changing = reader.changing(source)
    layout = choose_layout(source, options, changing)
    for name in layout.targets.scalars:
        raise InputError(
            f"The target {name} is one number per frame, and a rollout predicts only fields. "
            "Leave it out: forces and their coefficients follow from the fields on the wall."
        )
    if fixed := [name for name in layout.targets.all if name not in changing]:
        raise InputError(
            f"The target {fixed[0]} has no time axis in {source}. Name it among the inputs."
        )
    return layout


def place_counts(shot: MeshShot, layout: MeshLayout) -> tuple[int, int]:
    """How many points and faces a state has."""
    return len(shot.points) * layout.has_points, len(shot.wall) * bool(layout.targets.faces)


def live_places(counts: tuple[int, ...], layout: MeshLayout) -> Array:
    """On `(channel, place)`, for so many points and faces."""
    is_of_points = np.arange(len(layout.targets.all)) < len(layout.targets.points)
    return np.equal.outer(is_of_points, np.arange(sum(counts)) < counts[0])


def as_states(fields: Mapping[str, Array], counts: tuple[int, int], layout: MeshLayout) -> Array:
    """From each target on `(time, point)` or `(time, face)` to `(time, channel, place)`."""
    values = [fields[name] for name in layout.targets.all]
    states = np.zeros((len(values[0]), len(values), sum(counts)), np.result_type(*values))
    for own, places in zip(values, by_target(states, counts[0], layout).values(), strict=True):
        places[:] = own
    return states


def by_target(states: Array, points: int, layout: MeshLayout) -> dict[str, Array]:
    """Views of states on `(..., channel, place)`: each target on its own places."""
    places = (slice(points), slice(points, None))
    return {
        name: states[..., channel, places[name in layout.targets.faces]]
        for channel, name in enumerate(layout.targets.all)
    }


def require_fixed_inputs(reader: MeshTrajectoryReader, shot: Shot, layout: MeshLayout) -> None:
    """An input may be stored with a time axis, if it is the same in all frames."""
    frames = reader.times(shot.path).frames
    for name in sorted({*layout.inputs.all} & {*reader.changing(shot.path)}):
        first = reader.frames(shot.path, [name], 0, 1)[name]
        size = max(1, _BLOCK_VALUES // first.size)
        for start in range(1, frames, size):
            block = reader.frames(shot.path, [name], start, min(size, frames - start))[name]
            if (block != first).any():
                raise InputError(
                    f"{shot}: the input {name} changes in time, and a rollout would not know its "
                    "future. Leave it out of --inputs, or if it is a field, make it a target."
                )
