"""Finding the shots on which a stored run is scored, their splits and their grid."""

import json
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from hpc_train.datasets.checksum import checksum
from hpc_train.datasets.detect_layout import Survey, is_resplit, survey
from hpc_train.datasets.layout import Layout
from hpc_train.datasets.load import Inventory
from hpc_train.datasets.mixed_grids import (
    describe_grids,
    first_as_stored,
    on_finest_grid,
    placed_grid,
    without_coarse_scores,
)
from hpc_train.datasets.reader import read_shot
from hpc_train.datasets.resplit import Splits, with_distinct_names
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.statistics import Statistics
from hpc_train.distributed.console import say
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.same_domain import OtherDomainError
from hpc_train.problems.steady.dataset import grouped, splits_by_name
from hpc_train.problems.steady.domain_warnings import warn_of_another_domain
from hpc_train.problems.steady.lineage import TrainedShots, records_of
from hpc_train.problems.steady.options import SteadyOptions
from hpc_train.problems.steady.other_grid import UNCONFIRMED, OtherGrid, RunGrid
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.util.errors import InputError

_SHOTS_COMPARED = 8  # Several, so that a set with one corrected shot is still recognised.


@dataclass(frozen=True)
class ChosenShots:
    layout: Layout
    shots: Splits  # Of the splits that were asked for.
    other_grid: OtherGrid | None  # Unless `layout` has the run's own.
    training_shots: list[Shot]  # The set's, if they can be read on the run's grid.


def choose_shots(
    options: SteadyOptions, saved: Checkpoint, wanted: Callable[[Splits], Splits]
) -> ChosenShots:
    """The shots in `data_dir`, split as the run of the checkpoint `saved` had them.

    `wanted` picks the splits. They are read on the finest grid that any of their shots has.
    """
    trained, inventory = saved.read("layout", Layout), json.loads(saved.entries["shots"])
    whole = dict.fromkeys(("max_labelled", "split_seed", "folds", "fold"))
    found = survey(
        options.model_copy(update=whole),
        unlabelled=trained.unlabelled,
        trained=trained,
        is_other_data=options.data_dir != Path(saved.options["data_dir"]),
        keeps_coarse=True,
    )
    splits = _as_the_run_had_them(
        found, options, inventory, _layout_for(trained, found.layout, found.all_shots)
    )
    shots = wanted(splits)
    layout, shots = on_finest_grid(found.layout, shots, [*chain(*shots.values())])
    layout = _layout_for(trained, layout, [*chain(*shots.values())])
    shots, warnings = without_coarse_scores(shots, layout)
    for line in (*(f"Warning: {text}" for text in warnings), *describe_grids(shots, layout)):
        say(line)
    as_stored = [shot for own in shots.values() for shot in own if not shot.onto]
    run = RunGrid(trained, saved.read("statistics", Statistics), saved.read("frame", Frame))
    other = None if layout.grid == trained.grid else _other_grid(run, layout, as_stored)
    warn_of_another_domain(other or run, inventory, layout, as_stored)
    is_own_grid = found.layout.grid == layout.grid and not other
    return ChosenShots(layout, shots, other, splits.get("train", []) if is_own_grid else [])


def _as_the_run_had_them(
    found: Survey, options: SteadyOptions, inventory: Inventory, layout: Layout
) -> Splits:
    if not (found.by_ratio or is_resplit(options)):
        return found.shots
    # The splits were drawn, and not given by folders, so take them from the checkpoint.
    every = [shot for own in with_distinct_names(found.shots).values() for shot in own]
    known = _known_splits(every, inventory, layout)
    if not (known or found.by_ratio):
        return found.shots
    others = None if known and options.folds else "test"  # A fold leaves the set's test split out.
    return grouped(every, known, others)


def _other_grid(run: RunGrid, layout: Layout, shots: list[Shot]) -> OtherGrid:
    if not (placed := placed_grid(shots, layout)):
        read_shot(shots[0], layout)  # It raises the fault.
    assert placed
    cells = f"{shots[0]} has a grid of {layout.grid}, and the run was trained on {run.layout.grid}"
    try:
        other = run.other(placed)
    except OtherDomainError as error:
        raise InputError(f"{cells}. Only the resolution may differ, but {error}.") from None
    say(other.describe())
    if not other.is_confirmed:
        say(f"Warning: {cells}. {UNCONFIRMED}")
    return other


def warn_of_trained_shots(
    saved: Checkpoint, layout: Layout, shots: Splits, checksums: Mapping[str, str]
) -> None:
    """For shots that are about to be scored as unseen. `checksums` saves reading them again."""
    with closing(TrainedShots(records_of(saved), layout)) as trained:
        trained.warn(shots, checksums, names=False)


def _layout_for(trained: Layout, layout: Layout, shots: list[Shot]) -> Layout:
    """Other data may be stored in another way, and at another resolution."""
    shot = first_as_stored(shots)
    if differing := set(layout.numbers) ^ set(trained.numbers):
        raise InputError(
            f"{min(differing)} is a field in only one of {shot} and the run's data, and one number "
            "in the other."
        )
    if layout.patched and layout.grid == trained.grid and layout.levels != trained.levels:
        raise InputError(f"{shot} has {layout.levels} levels, and the run {trained.levels}.")
    levels = layout.levels if layout.patched else trained.levels
    return replace(
        layout,
        levels=levels,
        masked=trained.masked,
        offsets=trained.offsets,
        marks_coarse=trained.marks_coarse,
    )


def _known_splits(shots: list[Shot], inventory: Inventory, layout: Layout) -> dict[str, str]:
    """The split of each of the run's shots, by name, if `shots` are from the run's own set.

    Nearly all sets number their shots alike, so the content of shots of one name has to decide.
    """
    known = splits_by_name(inventory)
    for shot in islice((shot for shot in shots if shot.name in known), _SHOTS_COMPARED):
        with suppress(InputError):  # Loading the set reports it, if the shot is wanted.
            if checksum(read_shot(shot, layout)) == inventory[f"{known[shot.name]}/{shot.name}"][0]:
                return known
    return {}
