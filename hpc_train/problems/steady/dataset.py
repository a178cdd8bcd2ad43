"""Finding the shots of a training run, and splitting them."""

import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from typing import Any

from hpc_train.datasets.detect_layout import Survey, require_training_shots, survey
from hpc_train.datasets.find_files import manifest_options
from hpc_train.datasets.layout import Layout
from hpc_train.datasets.load import Inventory
from hpc_train.datasets.resplit import Splits, in_file_order
from hpc_train.datasets.shot_file import Shot
from hpc_train.distributed.console import say
from hpc_train.geometry.grids import periodic_names
from hpc_train.problems.mirroring import negated_fields
from hpc_train.problems.steady.inflow import fault_of_inflow
from hpc_train.problems.steady.lineage import LINEAGE, TrainedShots, records_of_sources
from hpc_train.problems.steady.loss_options import loss_weights
from hpc_train.problems.steady.mirror import check_numbers, warn_of_kept_lift
from hpc_train.problems.steady.options import LABEL_FREE, SteadyOptions
from hpc_train.problems.steady.scoring import check_target_names
from hpc_train.problems.steady.symmetries import fault_of_symmetries
from hpc_train.runfiles.paths import SPLITS
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.training.source_revision import source_revision
from hpc_train.util.errors import InputError

_WHERE_THEY_SUIT = {"symmetries": fault_of_symmetries, "inflow": fault_of_inflow}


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
    options = options.updated(source_revision(options.init_from) | options.given())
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
    known = splits_by_name(json.loads(saved.entries["shots"]))
    return grouped([shot for own in shots.values() for shot in own], known, "train")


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
            of_set = manifest_options(options.data_dir) if options.mirror_negate else {}
            unstated = [n for n in found.layout.numbers if n not in of_set.get("targets", ())]
            check_numbers(str(options.mirror), unstated, negated)
        values["mirror_negate"] = negated or ["none"]
    # A run that resumes keeps what it had. So do a job, a study and weights from before a set
    # could record these, which all come with an earlier revision of the network.
    is_settled = trained or options.network_revision < 4
    recorded = {} if is_settled else {name: getattr(options, name) for name in _WHERE_THEY_SUIT}
    for name, fault in _WHERE_THEY_SUIT.items():
        values[name] = _suited(name, getattr(asked, name), recorded.get(name), found.layout, fault)
    return replace(found, options=options.updated(values))


def _suited(
    name: str,
    asked: tuple[str, ...] | None,
    recorded: tuple[str, ...] | None,
    layout: Layout,
    fault: Callable[[tuple[str, ...], Layout], str | None],
) -> tuple[str, ...]:
    """An option's value. What a set records need not suit other inputs or targets than its own."""
    value = asked or recorded or ("none",)
    if value == ("none",) or not (reason := fault(value, layout)):
        return value
    if asked:
        raise InputError(f"{name} {reason}.")
    say(f"The set's {name} {reason}, so that option is left out.")
    return ("none",)


def grouped(shots: list[Shot], known: Mapping[str, str], others: str | None) -> Splits:
    """`known` gives splits by the shot's name. The rest go into `others`, or are left out."""
    return in_file_order({s: [x for x in shots if known.get(x.name, others) == s] for s in SPLITS})


def splits_by_name(inventory: Inventory) -> dict[str, str]:
    return {key.partition("/")[2]: key.partition("/")[0] for key in inventory}
