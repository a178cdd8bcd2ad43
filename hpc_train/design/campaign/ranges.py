"""A job file's `cases` section: the parameters' ranges, and sequences of points within them."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from hpc_train.runfiles.campaign import Values
from hpc_train.studies.space import Space, parse_dimension
from hpc_train.util.errors import InputError

MOST_PARAMETERS = 100
_COLUMNS = ("case", "round", "state", "split", "seconds", "reason")  # Of cases.csv.
_DRAWS = 2**16  # A sequence ends there. Ranges with steps or choices then have no new point left.
_SAME = 1e-5  # Of a range. Closer points are one case, since a shot may round its parameters.


def parse_ranges(section: Any) -> Space:
    if not isinstance(section, Mapping) or not section:
        raise InputError(
            "cases: it names no parameter. Add lines such as `Re: {low: 20, high: 400}`."
        )
    if len(section) > MOST_PARAMETERS:
        raise InputError(f"cases: it names more than {MOST_PARAMETERS} parameters.")
    ranges = {}
    for name, entry in section.items():
        try:
            ranges[name] = _range(name, entry)
        except InputError as error:
            raise InputError(f"cases: {name}: {error}") from None
    if not any(map(_varies, ranges.values())):
        raise InputError("cases: no parameter varies. Give a range, as in {low: 20, high: 400}.")
    return ranges


def _range(name: Any, entry: Any) -> dict[str, Any]:
    if not isinstance(name, str) or not re.fullmatch(r"\w+", name):
        raise InputError("a name may hold only letters, digits and _.")
    if name in _COLUMNS:
        raise InputError("cases.csv has a column of this name. Choose another.")
    if isinstance(entry, str | int | float):  # A parameter that stays fixed.
        entry = [entry]
    found = parse_dimension(entry, _number, untyped=True)
    if "low" in found and not found["step"]:  # Whole ends alone do not make a whole parameter.
        found |= {"low": float(found["low"]), "high": float(found["high"])}
    return found


def _number(value: Any) -> int | float:
    text = str(value).strip().replace("\N{MINUS SIGN}", "-")
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not abs(number) < 1e30:
        raise InputError(
            f"'{value}' is no finite number. Give a number, a list of numbers, or a range such "
            "as {low: 20, high: 400}."
        )
    return int(text) if re.fullmatch(r"[+-]?\d+", text) else number


def varied_names(ranges: Space) -> list[str]:
    return [name for name, entry in ranges.items() if _varies(entry)]


def _varies(entry: Mapping[str, Any]) -> bool:
    return len(entry.get("choices", "..")) > 1


def _levels(entry: Mapping[str, Any]) -> int:
    return math.floor(float(entry["high"] - entry["low"]) / float(entry["step"]) + 1e-9) + 1


def _value(entry: Mapping[str, Any], share: float) -> int | float:
    value: int | float
    if "choices" in entry:
        choices: list[int | float] = entry["choices"]
        return choices[int(share * len(choices))]
    low, high, step = entry["low"], entry["high"], entry["step"]
    if step:
        value = low + step * int(share * _levels(entry))
    else:
        value = low * (high / low) ** share if entry["log"] else low + (high - low) * share
    # Without the digits that no solver would feel, so that tables and logs stay readable.
    scale = min(value, high - low) if entry["log"] else step or high - low
    value = round(value, (12 if step else 6) - math.floor(math.log10(scale)))
    return float(np.clip(value, low, high)) if isinstance(value, float) else value


def _share(entry: Mapping[str, Any], value: float) -> float:
    if "choices" in entry:
        ordered = sorted(entry["choices"])
        return float(np.interp(value, ordered, np.linspace(0, 1, len(ordered))))
    low, high = entry["low"], entry["high"]
    if entry["log"]:
        return math.log(value / low) / math.log(high / low) if value > 0 else math.nan
    return float((value - low) / (high - low))


def unit_point(ranges: Space, values: Values) -> list[float] | None:
    """The parameters that vary, each from 0 to 1 over its range. None if some are not known."""
    varied = {name: entry for name, entry in ranges.items() if _varies(entry)}
    point = [_share(entry, values.get(name, math.nan)) for name, entry in varied.items()]
    return point if all(map(math.isfinite, point)) else None


def training_points(
    ranges: Space, seed: int, taken: Iterable[Values]
) -> Iterator[tuple[str, Values]]:
    """The named points of one Sobol sequence, apart from those `taken`."""
    from scipy.stats import qmc  # It takes half a second to import.

    count = sum(map(_varies, ranges.values()))
    sequence = qmc.Sobol(count, seed=np.random.default_rng([seed, 1]))
    shares = (row for _ in range(_DRAWS // 256) for row in sequence.random(256))
    return ((f"case_{n:04}", own) for n, own in _new_points(ranges, shares, taken))


def validation_points(
    ranges: Space, seed: int, taken: Iterable[Values]
) -> Iterator[tuple[str, Values]]:
    """As `training_points`, but independent and random, so that their error is not biased."""
    count, random = sum(map(_varies, ranges.values())), np.random.default_rng([seed, 2])
    shares = (random.random(count) for _ in range(_DRAWS))
    return ((f"val_{n:03}", own) for n, own in _new_points(ranges, shares, taken))


def _new_points(
    ranges: Space, shares: Iterable[Any], taken: Iterable[Values]
) -> Iterator[tuple[int, Values]]:
    varied = varied_names(ranges)
    known = [point for values in taken if (point := unit_point(ranges, values))]
    earlier, seen = np.reshape(known, (-1, len(varied))), set()
    for number, row in enumerate(shares):
        own = dict(zip(varied, row.tolist(), strict=True))
        values = {name: _value(entry, own.get(name, 0.0)) for name, entry in ranges.items()}
        if (key := tuple(values.values())) in seen:
            continue
        seen.add(key)
        if not (np.abs(earlier - unit_point(ranges, values)).max(1) < _SAME).any():
            yield number, values
