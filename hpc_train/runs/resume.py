"""Which options a later start of a run inherits, and which it may change."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hpc_train.runs import trust
from hpc_train.runs.options import Options, parse_options
from hpc_train.util.errors import InputError

# `config.groups` says what each of these means.
BUDGETS, PER_START, FREE = Options.names("budget"), Options.names("start"), Options.names("free")


def for_training(options: Options, stored: Mapping[str, Any], run: Path) -> Options:
    """The stored run's options, overridden by those that this start may change."""
    given, stored = options.given(), _inheritable(stored)
    _refuse_changes(given, stored, given.keys() - FREE - BUDGETS - PER_START, run)
    new_budget = given.keys() & BUDGETS or options.run_number is not None
    kept = {name: value for name, value in stored.items() if not (new_budget and name in BUDGETS)}
    if options.histograms_every:
        kept.pop("tensorboard", None)
    # The first start fixed the global batch and the rate by its ranks, and the terms' order.
    return parse_options(kept | given | {name: stored.get(name) for name in ("ranks", "losses")})


def for_inference(options: Options, stored: Mapping[str, Any], run: Path) -> Options:
    """The stored run's options. Any class that they name is checked before it can be built."""
    trust.guard(run, options)
    given, stored = options.given(), _inheritable(stored)
    _refuse_changes(given, stored, given.keys() & Options.names("model"), run)
    if given.get("data_dir", stored["data_dir"]) != stored["data_dir"]:
        stored = {**stored, "fluid_side": None}  # It describes the run's own files.
    allowed = FREE | PER_START | {"batch_size", "task_args"}
    resolved = parse_options({**stored, **{k: v for k, v in given.items() if k in allowed}})
    trust.check_stored_names(options, resolved, only=("model_name", "task"))
    return resolved


def refuse_smaller_budget(options: Options, stored: Mapping[str, Any], run: Path) -> None:
    for name in sorted(BUDGETS):
        before, now = stored.get(name), getattr(options, name)
        if before is not None and now is not None and now < before:
            raise InputError(
                f"{run} holds a run with {name} {before:.10g}, and {now:.10g} is less. "
                "A budget may only grow, since the learning rate follows it. Keep it, or choose "
                "another --run_dir."
            )


def storable(options: Options) -> dict[str, Any]:
    return _inheritable(options.plain())


def _inheritable(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in PER_START}


def _refuse_changes(
    given: Mapping[str, Any], stored: Mapping[str, Any], fixed: set[str], run: Path
) -> None:
    before, now = parse_options(stored).plain(), parse_options(given).plain()
    changes = [
        f"\n  {name}: {before[name]} in the run, {now[name]} now"
        for name in sorted(fixed)
        if now[name] != before[name]
    ]
    if changes:
        raise InputError(
            f"{run} holds a run with other options:{''.join(changes)}\n"
            "Leave these options out to use that run, or choose another --run_dir."
        )
