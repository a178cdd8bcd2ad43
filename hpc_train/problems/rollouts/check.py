"""Checking and previewing a set of trajectories."""

import hashlib
from contextlib import closing

import numpy as np

from hpc_train.datasets.shot_file import Shot
from hpc_train.distributed.console import progress, say
from hpc_train.geometry.grids import Array
from hpc_train.problems.base import DataPreview
from hpc_train.problems.rollouts.space import Space
from hpc_train.problems.rollouts.trajectories import (
    Extent,
    common_step,
    describe_parts,
    divide,
    extent_of,
    held_bytes,
)
from hpc_train.util.errors import InputError

_SLOW, _FAST = 0.002, 1.0  # Changes per frame, relative to the fluctuation, that draw advice.


def check_set(space: Space) -> None:
    """Read every frame, and name each bad trajectory."""
    shots = [shot for own in space.splits.values() for shot in own]
    extents, ranges, faults = {}, [], []
    with closing(space), progress("Checking") as show:
        for done, shot in enumerate(shots, 1):
            try:
                extent = extent_of(space, shot)
                ranges.append(_ranges(space, shot, extent))
                extents[shot] = extent
            except InputError as error:
                faults.append(str(error))
            show(done / len(shots), "")
    if faults:
        folder = space.options.data_dir
        raise InputError("\n  ".join([f"bad trajectories in {folder}: {len(faults)}", *faults]))
    common_step(extents)
    parts = divide(space, extents)
    say(f"{space.options.data_dir}: {describe_parts(parts, extents)}; {space.describe()}.")
    lows, highs, changes, spreads = np.stack(ranges, 1)
    for n, name in enumerate(space.targets):
        pace = np.sqrt(changes[:, n].mean() / (spreads[:, n].mean() or np.inf))
        line = f"  {name}: {lows[:, n].min():.6g} to {highs[:, n].max():.6g}"
        say(f"{line}; it changes by {pace:.1%} of its fluctuation from frame to frame.")
        if 0 < pace < _SLOW:
            say("    That is very little. A --time_stride above 1 makes rollouts cheaper.")
        elif pace > _FAST:
            say("    That is a lot: the frames may be too far apart to learn from.")
    say(f"In memory the frames take {held_bytes(extents) / 1e9:.3g} GB. Every trajectory is sound.")


def _ranges(space: Space, shot: Shot, extent: Extent) -> Array:
    """By channel: the least and the largest value, and the mean squares of the change from frame
    to frame and of the fluctuation round the time mean."""
    list(space.inputs(shot))
    live, frames = np.broadcast_to(space.live(shot), extent.state_shape), extent.times.frames
    first = last = space.frames(shot, 0, 1).astype(float)
    low, high = first[0], first[0]
    changes, sums, squares = np.zeros((3, *extent.state_shape))
    for start in range(1, frames, extent.frames_per_block):
        block = space.frames(shot, start, min(extent.frames_per_block, frames - start))
        low, high = np.minimum(low, block.min(0)), np.maximum(high, block.max(0))
        changes += np.square(np.diff(block, axis=0, prepend=last)).sum(0)
        sums += (block - first).sum(0)
        squares += np.square(block - first).sum(0)
        last = block[-1:]
    spreads = squares / frames - np.square(sums / frames)
    rows = zip(live, low, high, changes / max(1, frames - 1), spreads, strict=True)
    return np.array(
        [(a[at].min(), b[at].max(), c[at].mean(), d[at].mean()) for at, a, b, c, d in rows]
    ).T


def preview_set(space: Space) -> DataPreview:
    """The digest is of the trajectories' names and lengths, and of each split's first frame."""
    with closing(space):
        extents = {shot: extent_of(space, shot) for own in space.splits.values() for shot in own}
        common_step(extents)
        parts, digest = divide(space, extents), hashlib.sha256()
        for split, own in parts.items():
            digest.update(ascii([split, *((t.shot.name, t.frames) for t in own)]).encode())
            digest.update(space.frames(own[0].shot, own[0].first, 1).tobytes())
    return DataPreview(list(parts), digest.hexdigest()[:16], held_bytes(extents))
