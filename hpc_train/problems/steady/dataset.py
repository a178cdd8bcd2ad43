"""Finding a data set's shots, splitting them, and warning of doubtful shots and targets."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from hpc_train.datasets.detect_layout import Survey, is_resplit, require_training_shots, survey
from hpc_train.datasets.find_files import manifest_options
from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.load import Inventory
from hpc_train.datasets.read_coordinates import placement
from hpc_train.datasets.reader import Reader, read_shot
from hpc_train.datasets.resplit import Splits, in_file_order, with_distinct_names
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.staging import stamp
from hpc_train.datasets.statistics import Statistics
from hpc_train.datasets.summary import checksum
from hpc_train.distributed.console import say
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import periodic_names
from hpc_train.problems.mirroring import negated_fields
from hpc_train.problems.steady.lineage import LINEAGE, TrainedShots, records_of, records_of_sources
from hpc_train.problems.steady.loss_options import loss_weights
from hpc_train.problems.steady.mirror import check_numbers, warn_of_kept_lift
from hpc_train.problems.steady.options import LABEL_FREE, SteadyOptions
from hpc_train.problems.steady.scoring import check_target_names
from hpc_train.runfiles.paths import SPLITS
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.util.errors import InputError

_SHOTS_COMPARED = 8  # Several, so that a set with one corrected shot is still recognised.
_MOST_SHOTS = 32
_COORDINATE_SLACK = 0.01
# The SDF's step per cell may differ from the training's by these factors, typically and at worst.
_MEDIAN_FACTOR, _WORST_FACTOR = 1.1, 1.5
_CONSEQUENCE = (
    "The model has learnt one size of domain, so expect wrong predictions. If only the unit of "
    "length differs, convert the data to the run's."
)
_SHOWN = 5
# A lone component that varies by less than this share of its mean may be a scalar with an offset.
_LEAST_VARIATION = 0.02
_IF_ROUNDED = (
    "If the flow does vary, the files' number type has rounded that away: store it as float64, or "
    "relative to a reference value."
)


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
    check_target_names(found.layout)
    asked, options = options, options.updated(found.options.given())
    values: dict[str, object] = {"mirror": options.mirror or "none"}
    values["periodic"] = periodic_names(found.layout.periodic) or "none"
    if options.mirror not in (None, "none"):
        negated = negated_fields(str(options.mirror), found.layout, options.mirror_negate)
        if asked.mirror_negate is not None:
            warn_of_kept_lift(str(options.mirror), found.layout, negated)
        else:  # A set's own mirror_negate speaks only of the set's own targets.
            recorded = manifest_options(options.data_dir) if options.mirror_negate else {}
            unstated = [n for n in found.layout.numbers if n not in recorded.get("targets", ())]
            check_numbers(str(options.mirror), unstated, negated)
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
    if differing := set(layout.numbers) ^ set(trained.numbers):
        raise InputError(
            f"{min(differing)} is a field in only one of {shot} and the run's data, and one number "
            "in the other."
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


def warn_of_another_domain(
    saved: Checkpoint, inventory: Inventory, layout: Layout, shots: Sequence[Shot]
) -> None:
    """Judged by the coordinates and by the SDF's step per cell, in shots from all over the set."""
    spacings, steps = {}, {}
    with closing(Reader(layout)) as reader:
        for shot in _new_to_the_run(shots, inventory):
            with suppress(InputError), reader.opened(shot) as file:  # Loading reports faults.
                if found := placement(file, layout):
                    spacings[shot] = found[1]
                if layout.masked:
                    distance = reader.sample(file, shot)["given"][layout.given.index(SDF)]
                    changes = (np.diff(distance, axis=axis) for axis in range(layout.dim))
                    if step := max(float(np.abs(change).max()) for change in changes):
                        steps[shot] = step
    frame = saved.read("frame", Frame)
    for shot, spacing in spacings.items():
        if frame.is_located and not np.allclose(spacing, frame.spacing, _COORDINATE_SLACK, 0):
            say(
                f"Warning: {shot} has a domain of {_size(spacing, layout)}, and the run was "
                f"trained on {_size(frame.spacing, layout)}. {_CONSEQUENCE}"
            )
            return
    if not steps:
        return
    trained = max(saved.read("statistics", Statistics).spacing)
    factors = {shot: max(step / trained, trained / step) for shot, step in steps.items()}
    worst = max(factors, key=factors.__getitem__)
    if median(factors.values()) > _MEDIAN_FACTOR or factors[worst] > _WORST_FACTOR:
        say(
            f"Warning: in {worst}, the SDF changes by up to {steps[worst]:.3g} from cell to cell, "
            f"and in training by {trained:.3g}, so the domain has another size. {_CONSEQUENCE}"
        )


def _new_to_the_run(shots: Sequence[Shot], inventory: Inventory) -> Sequence[Shot]:
    """Some of the shots that are new, or whose files have changed since the run read them."""
    stamps = {key.partition("/")[2]: entry[1:] for key, entry in inventory.items()}
    found = list(_evenly_chosen([shot for shot in shots if shot.name not in stamps]))
    for shot in _evenly_chosen([shot for shot in shots if shot.name in stamps]):
        if shot.path.exists() and stamp(shot.path) != stamps[shot.name]:
            found.append(shot)
    return _evenly_chosen(found)


def _evenly_chosen(shots: Sequence[Shot]) -> Sequence[Shot]:
    return shots[:: (len(shots) - 1) // _MOST_SHOTS + 1 or 1]


def _size(spacing: Sequence[float], layout: Layout) -> str:
    pairs = zip(spacing, layout.grid, strict=True)
    return " x ".join(f"{step * cells:.4g}" for step, cells in pairs)


def review_targets(layout: Layout, statistics: Statistics, shots: Sequence[Shot]) -> None:
    """`shots` are those of the training split."""
    fields = {name: statistics.fields[name] for name in layout.targets}
    if not any(field["low"] or field["high"] for field in fields.values()):
        raise InputError(
            f"The targets {', '.join(fields)} are zero everywhere in every training shot, so the "
            "set holds no flow."
        )
    constants = []
    groups = layout.quantities
    for quantity in groups:
        components = (layout.targets[column] for column in quantity.columns)
        own = {name: fields[name] for name in components}
        if all(field["low"] == field["high"] for field in own.values()):
            constants.append(", ".join(f"{name} is {f['low']:.9g}" for name, f in own.items()))
        elif quantity.is_vector and len(own) == 1:
            _warn_if_scalar(*own.popitem())
    found = f"{' and '.join(constants)} in every fluid cell of every training shot"
    if len(constants) == len(groups):
        raise InputError(f"{found}, so there is nothing to learn. {_IF_ROUNDED}")
    if constants:
        say(f"Warning: {found}, so there is nothing to learn of that. {_IF_ROUNDED}")
    for name, indices in (statistics.resting or {}).items():
        if indices:
            names = ", ".join(shots[index].name for index in indices[:_SHOWN])
            more = f" and {len(indices) - _SHOWN} more" if len(indices) > _SHOWN else ""
            say(
                f"Warning: {name} is at or near rest in {names}{more}. There its error is relative "
                "to its typical size. Remove any such shot that its solver left unwritten."
            )


def _warn_if_scalar(name: str, field: Mapping[str, float]) -> None:
    if field["std"] < _LEAST_VARIATION * abs(field["mean"]):
        say(
            f"Warning: by its name {name} is a vector's component, so its error is relative to its "
            f"value, {field['mean']:.4g}, and not to its variation, {field['std']:.2g}. If it is a "
            f"scalar, pass --rename {name}=NAME and name that in --targets."
        )
