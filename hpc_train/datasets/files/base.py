"""What the readers of all file formats provide, and NetCDF's conventions for values."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from hpc_train.geometry.grids import Array

# An axis, and the one position to read along it. Or for each of some axes, such as the samples and
# the frames, a position or a slice without a step.
Selection = tuple[int, int] | Mapping[int, int | slice] | None

_DEFAULT_FILL = {"i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 4294967295}
UNWRITTEN = 9.9e36  # NetCDF's default fill value for floats is finite.


class Fault(Exception):
    """Something is wrong with the open file. `blaming` adds the file's name."""


class Variable(ABC):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    largest = UNWRITTEN  # A value of this size or more marks a gap.

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """As in the file, even where only a part is shown."""
        return self.shape

    @abstractmethod
    def attribute(self, name: str) -> Any:
        """The attribute's first value or its text, or None."""

    @abstractmethod
    def axis_names(self) -> tuple[str, ...]:
        """The name of each axis, or "" where it has none."""

    @abstractmethod
    def raw(self, selection: Selection = None) -> Array:
        """The values as they are stored. A selected position keeps its axis."""

    def check_real(self) -> None:
        if self.dtype.kind not in "fiub":
            raise Fault(f"{self.name} does not hold real numbers")

    def take(self, rows: Array) -> Array:
        """The raw values at these positions, of a variable with one axis."""
        return np.asarray(self.raw()[rows])

    def own_fill(self) -> float | None:
        """The fill value that HDF5 itself records, as opposed to NetCDF's attributes."""
        return None

    def unwritten(self, selection: Selection) -> Array | None:
        """A mask of the cells that the file has no storage for, or None if it has all."""
        return None

    def values(self, selection: Selection = None, dtype: type = np.float32) -> Array:
        """Scaled as NetCDF says, with NaN where a value is missing, unwritten or infinite."""
        self.check_real()
        values = raw = self.raw(selection)
        if raw.dtype.kind == "i" and str(self.attribute("_Unsigned")).lower() == "true":
            values = raw.astype(f"u{raw.itemsize}")
        scale, offset = self._number("scale_factor"), self._number("add_offset")
        fills = [self._number("_FillValue"), self._number("missing_value"), self.own_fill()]
        if scale is not None or offset is not None:
            values = values * np.float64(1 if scale is None else scale) + np.float64(offset or 0)
            if fills[0] is None:
                fills[0] = _DEFAULT_FILL.get(raw.dtype.str[1:])
        fills, gaps = [fill for fill in fills if fill is not None and not math.isnan(fill)], []
        if fills or values.dtype != dtype:
            with np.errstate(over="ignore", invalid="ignore"):
                values = np.asarray(values, dtype)
                gaps = [raw == (raw.dtype.type(f) if raw.dtype.kind == "f" else f) for f in fills]
        if values.size and not -UNWRITTEN < values.min() <= values.max() < UNWRITTEN:
            size = np.abs(values)
            gaps.append((size >= self.largest) | ((size >= UNWRITTEN) & (size < 1e37)))
        if (unwritten := self.unwritten(selection)) is not None:
            gaps.append(unwritten)
        for gap in gaps:
            values = np.where(gap, dtype("nan"), values)
        return values

    def _number(self, attribute: str) -> float | None:
        value = self.attribute(attribute)
        try:
            return None if value is None else float(value)
        except (TypeError, ValueError):
            raise Fault(f"the {attribute} of {self.name} is {value!r}, not a number") from None


class File:
    """A format's reader fills `_variables` when it opens a file, or overrides `variable`."""

    _variables: dict[str, Variable | None]

    def variable(self, name: str) -> Variable | None:
        return self._variables.get(name)

    def names(self, *, nested: bool = False) -> list[str]:
        """The top level's entries, or with `nested` the paths of the variables in all groups."""
        names = (name if nested else name.partition("/")[0] for name in self._variables)
        return list(dict.fromkeys(names))

    def attribute(self, name: str) -> Any:
        """The attribute's first value or its text, or None."""
        return first(self.attributes().get(name))

    def attributes(self) -> dict[str, Any]:
        return {}

    def close(self) -> None:
        self._variables.clear()


def slices_of(selection: Selection) -> dict[int, slice]:
    """What is selected along each axis that is not read whole."""
    parts = dict([selection]) if isinstance(selection, tuple) else selection or {}
    return {a: p if isinstance(p, slice) else slice(p, p + 1) for a, p in sorted(parts.items())}


def first(value: Any) -> Any:
    values = np.ravel(value)
    if not values.size:
        return None
    return values[0].decode(errors="replace") if isinstance(values[0], bytes) else values[0]
