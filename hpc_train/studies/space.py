"""A job file's `search` section: the options to vary, and their ranges or choices."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from hpc_train.config.values import TRUTH_WORDS
from hpc_train.problems.registry import problem_for
from hpc_train.runs.options import Options, parse_options
from hpc_train.runs.resume import PER_START
from hpc_train.util.errors import InputError, suggest

Space = dict[str, dict[str, Any]]  # By name: `choices`, or `low`, `high`, `log` and `step`.

_MAPPINGS = tuple(name for name in Options.model_fields if name.endswith(("_args", "losses")))
_FIXED = {
    **dict.fromkeys((*PER_START, "run_dir", "ranks"), "says where and how trials are started"),
    **dict.fromkeys(Options.names_with("defines_score"), "changes what the trials are compared on"),
}
_SPELLINGS = {"min": "low", "max": "high", "values": "choices"}
_FORMS = "Give a list of choices, or a range such as {low: 1e-4, high: 1e-2, log: true}."


def parse_space(section: Any, options: Mapping[str, Any]) -> Space:
    """Check each range or choice as a value of its option, among the job's other `options`."""
    if not isinstance(section, Mapping) or not section:
        raise InputError("search: it names no option. Add lines such as `batch_size: [4, 8]`.")
    space = {}
    for key, entry in section.items():
        option, dot, inner = str(key).partition(".")
        option = option.replace("-", "_")
        if option not in Options.model_fields:
            raise InputError(
                f"search: unknown option '{option}'.{suggest(option, Options.model_fields)}"
            )
        if option in _FIXED:
            raise InputError(f"search: {option} {_FIXED[option]}, so it cannot be searched.")
        if dot and (option not in _MAPPINGS or not inner):
            raise InputError(f"search: {key}: only {', '.join(_MAPPINGS)} have named entries.")
        name = option + dot + (inner.removesuffix("_loss") if option == "losses" else inner)
        try:
            space[name] = _dimension(name, entry, options)
        except InputError as error:
            raise InputError(f"search: {name}: {error}") from None
    return space


def default_space(options: Options) -> Space:
    """Ranges around the job's own values, for the options that matter most often."""
    space: Space = {
        "lr": _range(options.lr / 5, options.lr * 4, log=True),
        "weight_decay": _range(1e-3, 0.3, log=True),
        "batch_size": {"choices": sorted({max(1, options.batch_size * n // 2) for n in (1, 2, 4)})},
        "warmup": _range(0.01, 0.2, log=True),
        "preprocess_type": {"choices": ["normalization", "standardization"]},
    }
    if not options.weight_decay:
        del space["weight_decay"]
    if "preprocess_type" not in problem_for(options).option_group.model_fields:
        del space["preprocess_type"]
    return space


def with_values(options: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """`options` with a trial's `values`, whose names may be like `loss_args.viscosity`."""
    merged = dict(options)
    for name in sorted(values, key=lambda name: "." in name):  # A whole mapping, then its entries.
        option, _, inner = name.partition(".")
        value = values[name]
        merged[option] = (merged.get(option) or {}) | {inner: value} if inner else value
    return merged


def value_of(options: Mapping[str, Any], name: str) -> Any:
    option, _, inner = name.partition(".")
    return (options.get(option) or {}).get(inner) if inner else options.get(option)


def _dimension(name: str, entry: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    def typed(value: Any) -> Any:
        return value_of(parse_options(with_values(options, {name: value})).given(), name)

    return parse_dimension(entry, typed, untyped="." in name)


def parse_dimension(entry: Any, typed: Callable[[Any], Any], *, untyped: bool) -> dict[str, Any]:
    """One range or list of choices. `typed` checks a value, and gives it its type."""
    if isinstance(entry, list):
        entry = {"choices": entry}
    if not isinstance(entry, Mapping) or not entry:
        raise InputError(f"it has no range. {_FORMS}")
    entry = {_SPELLINGS.get(key, key): value for key, value in entry.items()}
    if entry.keys() == {"choices"}:
        if not isinstance(entry["choices"], list) or not entry["choices"]:
            raise InputError(f"its list of choices is empty. {_FORMS}")
        choices = [typed(choice) for choice in entry["choices"]]
        return {"choices": [c for n, c in enumerate(choices) if c not in choices[:n]]}
    if unknown := [key for key in entry if key not in ("low", "high", "log", "step")]:
        raise InputError(f"a range has no '{unknown[0]}'. {_FORMS}")
    if entry.get("low") is None or entry.get("high") is None:
        raise InputError(f"a range needs both low and high. {_FORMS}")
    return _checked_range(typed(entry["low"]), typed(entry["high"]), entry, untyped=untyped)


def _checked_range(
    low: Any, high: Any, entry: Mapping[str, Any], *, untyped: bool
) -> dict[str, Any]:
    """An `untyped` entry, such as `loss_args.x`, is an integer if its ends and its step are."""
    if not {type(low), type(high)} <= {int, float}:
        raise InputError("it is no number, so give a list of choices.")
    if low >= high:
        raise InputError(f"the range from {low:g} to {high:g} is empty. low must be below high.")
    log = TRUTH_WORDS.get(str(entry.get("log", False)).lower())
    if log is None:
        raise InputError(f"log is true or false, not '{entry['log']}'.")
    if log and (low <= 0 or entry.get("step") is not None):
        raise InputError("a range with log must lie above 0, and has no step.")
    whole = isinstance(low, int) and isinstance(high, int)
    if entry.get("step") is None:
        return _range(low, high, log=log, whole=whole)
    try:
        step = float(entry["step"])
    except (TypeError, ValueError):
        step = math.nan
    if not 0 < step <= (high - low) * (1 + 1e-9) or (whole and step % 1 and not untyped):
        raise InputError(f"step {entry['step']} does not fit the range from {low:g} to {high:g}.")
    return _range(low, high, log=False, whole=whole and not step % 1, step=step)


def _range(
    low: float, high: float, *, log: bool, whole: bool = False, step: float | None = None
) -> dict[str, Any]:
    kind = int if whole else float
    return {"low": kind(low), "high": kind(high), "log": log, "step": step and kind(step)}
