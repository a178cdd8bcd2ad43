"""Telling a coordinate by its name or its values, and fitting even steps to it."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hpc_train.datasets.files import Fault, Variable
from hpc_train.geometry.grids import AXES, Array

_PLAIN = re.compile(r"([xyz])(c|[_-]?coord\w*)?")
# An axis among words for places, as in `grid_x`, `xs` or `y_centers`, but not `inlet_x`.
_PLACE = (
    r"(?:grid|mesh|cell|node|face|edge|cent(?:er|re|roid)|coord(?:inate)?|pos(?:ition)?|axis"
    r"|point|vert(?:ex|ice)|val(?:ue)?|mid|loc(?:ation)?|array|[123]d)s?"
)
_WORDED = re.compile(
    rf"(?:{_PLACE}[ _.-]?)*([xyz])(?:\1|_?[cfgmns]|_[ckmu]m)?(?:[ _.-]?{_PLACE})*(?: ?[(\[].*)?"
)
_UNEVEN = 0.05  # Of a cell: coordinates that were printed with few digits are still uniform.


class Line(NamedTuple):
    """A uniform coordinate."""

    along: int
    step: float
    low: float

    @property
    def counts_cells(self) -> bool:
        """Such a coordinate says nothing of where the cells are."""
        return abs(self.step) == 1 and self.low in (0, 1)


def plain_axis(name: str) -> str | None:
    """The axis of a name such as `x`, `xc` or `x_coords`."""
    match = _PLAIN.fullmatch(name.lower())
    return match[1] if match else None


def stated_axis(name: str, variable: Variable) -> str | None:
    """The axis that an array's `axis` attribute or its name in several words gives."""
    if (declared := str(variable.attribute("axis")).lower()) in AXES:
        return declared
    match = _WORDED.fullmatch(name.lower())
    return match[1] if match else None


def is_monotonic(values: Array, axis: int = 0) -> bool:
    steps = np.diff(values, axis=axis)
    return bool((steps > 0).all() or (steps < 0).all())


def is_uniform(positions: Array, rounding: float = 1e-7) -> bool:
    return _fit(positions.astype(np.float64).tobytes(), positions.shape, rounding) is not None


def rounding_of(variable: Variable) -> float:
    return float(np.finfo(variable.dtype).eps) if variable.dtype.kind == "f" else 0.0


def line_of(coordinate: Variable) -> Line:
    values = coordinate.values(dtype=np.float64)
    line = _fit(values.tobytes(), values.shape, rounding_of(coordinate))
    if line is None:
        raise stretched(coordinate.name, is_guess=not plain_axis(coordinate.name))
    return line


def stretched(name: str, *, is_guess: bool) -> Fault:
    text = (
        f"the coordinate {name} is not evenly spaced, so the grid is stretched or curved. "
        "Resample the fields onto a uniform grid"
    )
    return Fault(
        f"{text}, or pass --rename {name}=unused if it is no coordinate" if is_guess else text
    )


@lru_cache(maxsize=3)  # The files of a set share their coordinates.
def _fit(content: bytes, shape: tuple[int, ...], rounding: float) -> Line | None:
    values = np.frombuffer(content).reshape(shape)
    corner = values.flat[0]
    spans = [values.take(-1, axis).flat[0] - corner for axis in range(values.ndim)]
    along = int(np.argmax(np.abs(spans)))
    step = float(spans[along]) / max(1, shape[along] - 1)
    even = corner + step * np.arange(shape[along])
    slack = _UNEVEN * abs(step) + rounding * np.abs(even).max()
    if step and np.abs(values.swapaxes(along, -1) - even).max() <= slack:
        return Line(along, step, float(even.min()))
    return None
