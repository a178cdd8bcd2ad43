"""Conditions from the command line: single numbers, lists and ranges, and their product."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from itertools import product
from pathlib import Path

from hpc_train.util.errors import InputError

MAX_CONDITIONS = 10_000
# In a condition, these stand for the two flags. Every other key is a name that --set takes.
ANGLE, REYNOLDS = "--angle", "--reynolds"


@dataclass(frozen=True)
class Condition:
    values: Mapping[str, float]
    label: str = ""  # The name of its row in a table.


@dataclass(frozen=True)
class Sweep:
    """Every row of the table, with every combination of the lists' values."""

    lists: Mapping[str, Sequence[float]] = field(default_factory=dict)
    table: Path | None = None

    def conditions(self, rows: Sequence[Condition] = ()) -> list[Condition]:
        """`rows` are the table's. The angle changes fastest, so a polar's rows are together."""
        if twice := [name for row in rows[:1] for name in row.values if name in self.lists]:
            raise InputError(
                f"{flag_of(twice[0])} and a column of {self.table} say the same thing. Give one."
            )
        names = sorted(self.lists, key=lambda name: name == ANGLE)
        count = max(1, len(rows)) * math.prod(len(self.lists[name]) for name in names)
        if count > MAX_CONDITIONS:
            raise InputError(
                f"The sweep has {count:,} conditions, and the limit is {MAX_CONDITIONS:,}. Take "
                "larger steps, or split it."
            )
        return [
            Condition({**row.values, **dict(zip(names, values, strict=True))}, row.label)
            for row in rows or [Condition({})]
            for values in product(*(self.lists[name] for name in names))
        ]


def flag_of(name: str) -> str:
    return name if name in (ANGLE, REYNOLDS) else f"--set {name}"


def is_single(text: str) -> bool:
    """Whether it is meant as one number, and not as a list or a range."""
    return not {",", ":"} & set(text)


def parse_values(flag: str, text: str) -> list[float]:
    """The numbers in `4`, `50,100,200`, `-4:12:1`, or a list of ranges. Repeats are dropped."""
    if re.search(r"\d,0\d", text):
        raise InputError(
            f"{flag} {text}: a comma separates two values. Write a number without one, and with a "
            "decimal point."
        )
    values: dict[float, None] = {}
    for part in text.split(","):
        numbers = _range(flag, part) if ":" in part else [_decimal(flag, part)]
        values |= dict.fromkeys(float(number) + 0.0 for number in numbers)
    return list(values)


def _range(flag: str, text: str) -> list[Decimal]:
    """In decimal arithmetic, so that 0:1:0.1 has 0.3 exactly, and ends at 1."""
    if text.count(":") != 2:
        raise InputError(f"{flag} {text}: a range is FIRST:LAST:STEP, as in -4:12:1.")
    first, last, step = (_decimal(flag, part) for part in text.split(":"))
    if not float(step) or (last - first) * step < 0:
        sign = "below" if last < first else "above"
        raise InputError(f"{flag} {text}: the step must be {sign} 0. A range is FIRST:LAST:STEP.")
    if (steps := (last - first) / step) >= MAX_CONDITIONS:
        raise InputError(
            f"{flag} {text} has more than {MAX_CONDITIONS:,} values. Take a larger step."
        )
    if 0 < steps < 1:
        raise InputError(
            f"{flag} {text}: the step is larger than the range. A range is FIRST:LAST:STEP."
        )
    return [first + number * step for number in range(int(steps) + 1)]


def _decimal(flag: str, text: str) -> Decimal:
    try:
        if abs(float(number := Decimal(text))) < 1e30:
            return number
    except (InvalidOperation, ValueError):
        pass
    raise InputError(f"{flag}: '{text}' is not a finite number.")
