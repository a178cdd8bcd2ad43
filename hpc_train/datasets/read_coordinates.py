"""Reading a set's coordinates, units and names, from one of its shots."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from hpc_train.datasets.files import Fault, blaming
from hpc_train.datasets.find_files import read_manifest
from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.shot_file import Shot, ShotFile
from hpc_train.geometry.coordinates import Frame, unlocated
from hpc_train.geometry.grids import axis_names

Placement = tuple[tuple[float, ...], tuple[float, ...]]  # The origin, and the spacing.


def read_frame(shot: Shot, layout: Layout, folder: Path, spacing: Sequence[float]) -> Frame:
    """`spacing` is what the distance suggests, for a shot without coordinates."""
    level = layout.stored_level
    with blaming(shot.path, shot.place), closing(ShotFile.for_layout(shot.path, layout)) as file:
        variables = {n: file.find(n, level) or file.find(n) for n in layout.given + layout.targets}
        for axis in axis_names(layout.dim):
            variables[axis] = file.file.variable(f"{axis}_starts_lv{level}" if level else axis)
        units, long_names = (
            {name: str(text) for name, v in variables.items() if v and (text := v.attribute(key))}
            for key in ("units", "long_name")
        )
        found = placement(file, layout)
    guess = unlocated(tuple(spacing))
    origin, steps = found or (guess.origin, guess.spacing)
    long_names = {k: v for k, v in long_names.items() if k not in axis_names(layout.dim)}
    generator = read_manifest(folder).get("generator")
    recipe = generator if isinstance(generator, dict) else None
    frame = Frame(origin, steps, bool(found), units, long_names, recipe)
    axes = axis_names(layout.dim)[::-1]
    lengths = (SDF, *axes) if frame.sdf_scale(spacing) == 1 else axes
    if unit := next((units[name] for name in lengths if name in units), None):
        return replace(frame, units=dict.fromkeys(lengths, unit) | units)
    return frame


def placement(file: ShotFile, layout: Layout) -> Placement | None:
    """Where the shot's cells lie, or None if it has no coordinates."""
    if not layout.patched:
        variable = file.grid_field(layout) or file.walls(None)
        found = variable and file.arrangement(variable, layout.dim, patched=False)
        return (found.origin, found.spacing) if found and found.origin and found.spacing else None
    # Where the finest level's patches start tells it.
    origin, spacing, patches = [], [], 2 ** (layout.levels - 1)
    for axis, cells in zip(axis_names(layout.dim), layout.grid, strict=True):
        variable = file.file.variable(f"{axis}_starts_lv{layout.levels - 1}")
        with suppress(Fault, ValueError):
            starts = variable.values(dtype=np.float64) if variable else np.zeros(1)
            if np.ptp(starts) > 0 and patches > 1:
                spacing.append(float(np.ptp(starts)) / (patches - 1) / (cells // patches))
                origin.append(float(starts.min()) + spacing[-1] / 2)
    return (tuple(origin), tuple(spacing)) if len(origin) == layout.dim else None
