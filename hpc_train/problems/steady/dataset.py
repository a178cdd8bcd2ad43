"""Finding the shots of a data set and putting them into splits, for training or for inference."""

import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from hpc_train.datasets.detect_layout import Survey, is_resplit, require_training_shots, survey
from hpc_train.datasets.layout import Layout
from hpc_train.datasets.load import Inventory
from hpc_train.datasets.reader import read_shot
from hpc_train.datasets.resplit import Splits, in_file_order, with_distinct_names
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.summary import checksum
from hpc_train.problems.steady.domain import warn_of_another_domain
from hpc_train.problems.steady.lineage import LINEAGE, TrainedShots, records_of, records_of_sources
from hpc_train.problems.steady.loss_options import loss_weights
from hpc_train.problems.steady.mirror import negated_fields
from hpc_train.problems.steady.options import LABEL_FREE, SteadyOptions
from hpc_train.problems.steady.scoring import check_target_names
from hpc_train.runfiles.paths import SPLITS
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.util.errors import InputError

_SHOTS_COMPARED = 8  # Several, so that a set with one corrected shot is still recognised.


def open_for_training(
    options: SteadyOptions, saved: Checkpoint | None
) -> tuple[Survey, dict[str, Any]]:
    """The shots of a new run or of one that resumes from `saved`, and the lineage to store.

    With `init_from`, shots that the earlier runs trained on are kept out of validation and test.
    """
    if saved:
        regroup = (lambda shots, _: _as_stored(shots, saved)) if options.init_from else None
        found = _find_shots(options, regroup, saved.read("layout", Layout))
        return found, {LINEAGE: saved.entries[LINEAGE]} if LINEAGE in saved.entries else {}
    if not options.init_from:
        return _find_shots(options), {}
    records = records_of_sources(options.init_from)
    with ExitStack() as stack:

        @cache
        def trained(layout: Layout) -> TrainedShots:
            return stack.enter_context(closing(TrainedShots(records, layout)))

        found = _find_shots(
            options,
            lambda shots, layout: trained(layout).kept_in_training(shots, options.split_seed),
        )
        trained(found.layout).warn(found.shots, {}, names=True)
    return found, {LINEAGE: records}


def _as_stored(shots: Splits, saved: Checkpoint) -> Splits:
    """A shot that the run does not list is beyond its `max_labelled`, or is refused as added."""
    known = _splits_by_name(json.loads(saved.entries["shots"]))
    return _grouped([shot for own in shots.values() for shot in own], known, "train")


def _find_shots(
    options: SteadyOptions,
    regroup: Callable[[Splits, Layout], Splits] | None = None,
    trained: Layout | None = None,
) -> Survey:
    """List the shots, and fill in the options that follow from them."""
    unlabelled = bool(loss_weights(options).keys() & set(LABEL_FREE))
    found = survey(options, unlabelled=unlabelled, regroup=regroup, trained=trained)
    require_training_shots(found)
    check_target_names(found.layout.targets)
    options = options.updated(found.options.given())
    values: dict[str, object] = {"mirror": options.mirror or "none"}
    if options.mirror not in (None, "none"):
        negated = negated_fields(str(options.mirror), found.layout, options.mirror_negate)
        values["mirror_negate"] = negated or ["none"]
    return replace(found, options=options.updated(values))


def choose_shots(options: SteadyOptions, saved: Checkpoint) -> tuple[Layout, Splits]:
    """The shots in `data_dir`, split as the run of the checkpoint `saved` had them."""
    trained = saved.read("layout", Layout)
    whole = dict.fromkeys(("max_labelled", "split_seed", "folds", "fold"))
    is_own_folder = options.data_dir == Path(saved.options["data_dir"])
    found = survey(
        options.model_copy(update=whole),
        unlabelled=trained.unlabelled,
        trained=trained,
        is_other_data=not is_own_folder,
    )
    layout = _layout_for_inference(trained, found)
    inventory = json.loads(saved.entries["shots"])
    warn_of_another_domain(saved, inventory, layout, found.all_shots)
    if not (found.by_ratio or is_resplit(options)):
        return layout, found.shots
    # The splits were drawn, and not given by folders, so take them from the checkpoint.
    every = [shot for own in with_distinct_names(found.shots).values() for shot in own]
    known = _known_splits(every, inventory, layout)
    if not (known or found.by_ratio):
        return layout, found.shots
    others = None if known and options.folds else "test"  # A fold leaves the set's test split out.
    return layout, _grouped(every, known, others)


def warn_of_trained_shots(
    saved: Checkpoint, layout: Layout, shots: Splits, checksums: Mapping[str, str]
) -> None:
    """For shots that are about to be scored as unseen. `checksums` saves reading them again."""
    with closing(TrainedShots(records_of(saved), layout)) as trained:
        trained.warn(shots, checksums, names=False)


def _grouped(shots: list[Shot], known: Mapping[str, str], others: str | None) -> Splits:
    """`known` gives splits by the shot's name. The rest go into `others`, or are left out."""
    return in_file_order({s: [x for x in shots if known.get(x.name, others) == s] for s in SPLITS})


def _splits_by_name(inventory: Inventory) -> dict[str, str]:
    return {key.partition("/")[2]: key.partition("/")[0] for key in inventory}


def _layout_for_inference(trained: Layout, found: Survey) -> Layout:
    """Other data may be stored in another way, but must be on the run's grid."""
    layout, shot = found.layout, found.all_shots[0]
    if layout.grid != trained.grid:
        raise InputError(
            f"{shot} has a grid of {layout.grid}, and the run was trained on {trained.grid}."
        )
    if layout.patched and layout.levels != trained.levels:
        raise InputError(f"{shot} has {layout.levels} levels, and the run {trained.levels}.")
    return replace(layout, levels=trained.levels, masked=trained.masked, offsets=trained.offsets)


def _known_splits(shots: list[Shot], inventory: Inventory, layout: Layout) -> dict[str, str]:
    """The split of each of the run's shots, by name, if `shots` are from the run's own set.

    Nearly all sets number their shots alike, so the content of shots of one name has to decide.
    """
    known = _splits_by_name(inventory)
    for shot in islice((shot for shot in shots if shot.name in known), _SHOTS_COMPARED):
        with suppress(InputError):  # Loading the set reports it, if the shot is wanted.
            if checksum(read_shot(shot, layout)) == inventory[f"{known[shot.name]}/{shot.name}"][0]:
                return known
    return {}
