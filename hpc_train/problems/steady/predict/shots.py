"""What a shot that `predict` is given holds, and how it differs from the run's shots."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from hpc_train.datasets.files import Fault, blaming
from hpc_train.datasets.layout import SDF, Layout, grid_text
from hpc_train.datasets.read_coordinates import placement
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.shot_file import Shot, ShotFile
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.same_domain import OtherDomainError, PlacedGrid
from hpc_train.problems.conditions.names import is_reynolds
from hpc_train.problems.steady.other_grid import OtherGrid
from hpc_train.problems.steady.training_range import TrainingRange
from hpc_train.util.errors import InputError

_SHIFT = 0.25  # Cells. A shot's coordinates may differ from the run's by that much.


def coordinate_warnings(file: ShotFile, stored: Layout, training: TrainingRange) -> Iterator[str]:
    """The model sees only cells, so it cannot allow for a shot with other coordinates."""
    frame, grid = training.frame, training.layout.grid
    if not (frame.is_located and (found := placement(file, stored))):
        return
    theirs = Frame(*found).coordinates(grid)
    for (axis, ours), step in zip(frame.coordinates(grid).items(), frame.spacing, strict=True):
        if np.abs((own := theirs[axis]) - ours).max() > _SHIFT * step:
            yield (
                f"Its {axis} runs from {own[0]:.6g} to {own[-1]:.6g}, and the run's from "
                f"{ours[0]:.6g} to {ours[-1]:.6g}. It is read and written as if on the run's."
            )


def holds_truth(reader: Reader, shot: Shot, values: Mapping[str, float]) -> bool:
    """A flow at other parameters than those asked for is no reference."""
    with reader.opened(shot) as file:
        for name, value in values.items():
            own = stated_number(file, shot, name)
            if own is None and is_reynolds(name):
                own = stated_number(file, shot, "reynolds")
            if own is None or not np.isclose(own, value, rtol=1e-5, atol=0):
                return False
        return reader.holds_flow(file, shot)


def is_shot(path: Path, training: TrainingRange, notes: list[str]) -> bool:
    """Otherwise it is geometry alone: a mask, a lone SDF on another grid, or another domain."""
    layout = training.layout
    rename, revision = dict(layout.rename), layout.reading_revision
    with blaming(path), closing(ShotFile(path, (), rename, revision)) as file:
        levels = max(map(file.levels, layout.given))
        level = levels - 1 if levels else None
        walls = file.walls(level)
        if not (layout.masked and walls):
            return True
        if file.arrangement(walls, layout.dim, patched=bool(levels)).samples > 1:
            return True
        fields = {name for name in (*layout.given, *layout.targets) if file.find(name, level)}
        grid = file.grid(walls, layout.dim, patched=bool(levels))
        if grid != layout.grid and not (fields - {SDF} and _covers_domain(path, file, training)):
            notes.append(
                f"{path} has {grid_text(grid)} cells and the run {grid_text(layout.grid)}, so "
                "only its geometry is used. --grid chooses the cells of the answer."
            )
            return False
        return bool(fields)


def _covers_domain(path: Path, file: ShotFile, training: TrainingRange) -> bool:
    with suppress(Fault, InputError):
        shot = Shot(path, path.stem, storage=file.storage(training.layout))
        return bool(grid_of_shot(shot, training.layout, training))
    return False


def grid_of_shot(shot: Shot, stored: Layout, training: TrainingRange) -> OtherGrid:
    """For a shot that lacks the run's grid. `stored` is the layout of its folder."""
    layout = shot.layout(stored)
    walls_alone = replace(layout, inputs=(SDF,)) if layout.masked else layout
    with closing(Reader(walls_alone)) as reader, reader.opened(shot) as file:
        if layout.masked:
            placed = reader.placed(
                file, reader.sample(file, replace(shot.as_stored(), flow="optional"))
            )
        else:
            placed = PlacedGrid(layout.grid, *(placement(file, layout) or (None, None)))
    try:
        return training.run_grid.other(placed)
    except OtherDomainError as error:
        raise InputError(
            f"{shot} has {grid_text(layout.grid)} cells, and the run "
            f"{grid_text(training.layout.grid)}. Only the resolution may differ, but {error}."
        ) from None


def stated_number(file: ShotFile, shot: Shot, name: str) -> float | None:
    with suppress(Fault):
        return file.parameter(name, shot)
    return None
