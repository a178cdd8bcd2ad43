"""The options of an import, from their text."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hpc_train.datasets.walls import SIDES
from hpc_train.util.errors import InputError

REFERENCE_VALUES = ("speed", "length", "area", "density", "pressure", "viscosity", "angle")


@dataclass(frozen=True)
class Settings:
    time: int | None = None  # The one step to import. -1 is the last.
    # The first and the last time of a trajectory, in the source's own times; infinite if not
    # limited. It is None unless --time is `all` or a range.
    time_span: tuple[float, float] | None = None
    time_step: float | None = None  # Resample a trajectory on this step.
    axes: tuple[str, ...] | None = None
    inputs: tuple[str, ...] | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    grid: tuple[int, ...] | None = None  # x first, as the user gives it.
    bounds: tuple[tuple[float, float], ...] | None = None
    walls: tuple[str, ...] | None = None
    parameters: Path | None = None
    fluid_side: int = 0  # The sign of a distance in the fluid, or +1 where a mask is higher.
    reference: Mapping[str, str] = field(default_factory=dict)  # Numbers, or a table's columns.
    with_fields: bool = True  # False reads the geometry alone, as for a prediction.
    on_cells: bool = True  # Whether the points of a mesh without fields are its cells or its nodes.


def parse_settings(options: Mapping[str, str]) -> Settings:
    values = {}
    for name, text in options.items():
        parse, wanted = _PARSERS[name]
        try:
            values[name] = parse(text)
        except ValueError:
            raise InputError(f"--{name} is '{text}', but must be {wanted}.") from None
    if isinstance(values.get("time"), tuple):
        values["time_span"] = values.pop("time")
    elif "time_step" in values:
        raise InputError("--time_step resamples a trajectory, so it needs --time all or FROM:TO.")
    return Settings(**values)


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _names(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    _require(all(names) and len(set(names)) == len(names))
    return names


def _time(text: str) -> int | tuple[float, float]:
    if text == "all" or ":" in text:
        first, last = ("", "") if text == "all" else map(str.strip, text.split(":"))
        span = float(first or -math.inf), float(last or math.inf)
        _require(span[0] < span[1])
        return span
    _require(text == "last" or text.isdecimal())
    return -1 if text == "last" else int(text)


def _time_step(text: str) -> float:
    _require(0 < float(text) < math.inf)
    return float(text)


def _axes(text: str) -> tuple[str, ...]:
    axes = _names(text.lower())
    _require({"x", "y"} <= set(axes) <= {"sample", "time", "x", "y", "z"})
    _require("sample" not in axes[1:])
    return axes


def _rename(text: str) -> dict[str, str]:
    pairs = [[side.strip() for side in pair.split("=")] for pair in _names(text)]
    renamed = {old: new for old, new in pairs if old and new}
    _require(len(renamed) == len(pairs))
    return renamed


def _reference(text: str) -> dict[str, str]:
    values = _rename(text)
    _require(values.keys() <= set(REFERENCE_VALUES))
    return values


def _grid(text: str) -> tuple[int, ...]:
    cells = tuple(int(side) for side in re.split("[x,]", text.lower()))
    _require(len(cells) <= 3)
    return cells


def _bounds(text: str) -> tuple[tuple[float, float], ...]:
    ranges = [[float(end) for end in part.split(":")] for part in text.split(",")]
    _require(len(ranges) in (2, 3))
    _require(all(low < high and math.isfinite(high - low) for low, high in ranges))
    return tuple((low, high) for low, high in ranges)


def _side(text: str) -> int:
    _require(text in SIDES)
    return SIDES[text]


_PARSERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "time": (
        _time,
        "`last`, or a step's place counted from 0, or for a trajectory `all` or a range of times "
        "such as 100:200 or 100:",
    ),
    "time_step": (_time_step, "a number above 0, in the source's unit of time"),
    "axes": (_axes, "x, y and perhaps z and time in the arrays' order, after `sample` if any"),
    "inputs": (_names, "names with commas between them"),
    "rename": (_rename, "of the form OLD=NEW,OLD=NEW"),
    "reference": (_reference, f"NAME=VALUE,NAME=VALUE with names of {', '.join(REFERENCE_VALUES)}"),
    "grid": (_grid, "the cells along x, y and perhaps z, such as 256x128"),
    "bounds": (_bounds, "LOW:HIGH along x, y and perhaps z, such as -2:6,-2:2"),
    "walls": (_names, "patch names with commas between them, or `none`"),
    "fluid_side": (_side, "positive or negative"),
    "parameters": (lambda text: Path(text).expanduser(), "a CSV file"),
}
