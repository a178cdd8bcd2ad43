"""Opening the data set of a training run, and comparing it with the run's own."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpc_train.config.defaults import LABEL_FREE
from hpc_train.config.options import Options, parse_options
from hpc_train.data.layout import Layout
from hpc_train.data.reader import read_shot
from hpc_train.data.resplit import Splits, in_file_order, with_distinct_names
from hpc_train.data.scan import Inventory
from hpc_train.data.shot_file import Shot
from hpc_train.data.summary import checksum
from hpc_train.data.survey import Survey, is_resplit, require_training_shots, survey
from hpc_train.errors import InputError
from hpc_train.flow.mirror import negated_fields
from hpc_train.flow.task import loss_weights
from hpc_train.inference.scoring import check_target_names
from hpc_train.paths import SPLITS

_SHOWN = 5


def survey_for_training(options: Options) -> Survey:
    """List the shots, and fill in the options that follow from them."""
    found = survey(options, unlabelled=bool(loss_weights(options).keys() & set(LABEL_FREE)))
    require_training_shots(found)
    check_target_names(found.layout.targets)
    options = found.options
    values: dict[str, object] = {"mirror": options.mirror or "none"}
    if options.mirror not in (None, "none"):
        negated = negated_fields(str(options.mirror), found.layout, options.mirror_negate)
        values["mirror_negate"] = negated or ["none"]
    return replace(found, options=parse_options(options.given() | values))


def refuse_changed_data(
    before: Mapping[str, str], now: Mapping[str, str], folder: Path | str, run: Path
) -> None:
    changes = {
        "added": [name for name in now if name not in before],
        "missing": [name for name in before if name not in now],
        "changed": [name for name in now if now[name] != before.get(name, now[name])],
    }
    lines = [
        f"\n  {len(names)} {kind}: {', '.join(names[:_SHOWN])}{', ...' * (len(names) > _SHOWN)}"
        for kind, names in changes.items()
        if names
    ]
    if lines:
        raise InputError(
            f"The data in {folder} differ from those of the run in {run}:{''.join(lines)}\n"
            "Restore the data, or choose another --run_dir."
        )


def choose_shots(options: Options, saved: Mapping[str, Any]) -> tuple[Layout, Splits]:
    """The shots in `data_dir`, split as the run of the checkpoint `saved` had them."""
    trained = Layout(**saved["layout"])
    whole = dict.fromkeys(("max_labelled", "split_seed", "folds", "fold"))
    found = survey(options.model_copy(update=whole), unlabelled=trained.unlabelled)
    layout = _layout_for_inference(trained, found)
    if not (found.by_ratio or is_resplit(options)):
        return layout, found.shots
    every = [shot for own in with_distinct_names(found.shots).values() for shot in own]
    known = _known_splits(every, json.loads(saved["shots"]), layout)
    if not (known or found.by_ratio):
        return layout, found.shots
    others = None if known and options.folds else "test"  # A fold leaves the set's test split out.
    chosen = {s: [shot for shot in every if known.get(shot.name, others) == s] for s in SPLITS}
    return layout, in_file_order(chosen)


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

    Nearly all sets number their shots alike, so a namesake's content has to decide.
    """
    keys = {key.partition("/")[2]: key for key in inventory}
    namesake = next((shot for shot in shots if shot.name in keys), None)
    if namesake and checksum(read_shot(namesake, layout)) == inventory[keys[namesake.name]][0]:
        return {name: key.partition("/")[0] for name, key in keys.items()}
    return {}
