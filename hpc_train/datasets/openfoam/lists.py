"""The long lists in OpenFOAM's files, as text or binary, each parsed by one call to NumPy."""

import re
import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from hpc_train.datasets.files import Fault
from hpc_train.geometry.grids import Array

WIDTHS = {"label": 1, "scalar": 1, "vector": 3, "sphericalTensor": 1, "symmTensor": 6, "tensor": 9}
GAP = rb"(?:\s++|//[^\n]*+|/\*.*?\*/)*+"  # White space and comments.
_START = re.compile(GAP + rb"(\d*+)\s*+([({]?)", re.DOTALL)
_NESTED_END = re.compile(rb"\)\s*+\)")
_NO_BRACKETS = bytes.maketrans(b"()", b"  ")


@dataclass(frozen=True)
class Encoding:
    is_binary: bool = False
    label: str = "<i4"
    scalar: str = "<f8"

    @classmethod
    def of(cls, format_name: str, architecture: str) -> Self:
        """From a header's `format` and its `arch`, such as LSB;label=32;scalar=64."""
        order = ">" if "MSB" in architecture else "<"
        label = 8 if "label=64" in architecture else 4
        scalar = 4 if "scalar=32" in architecture else 8
        return cls(format_name == "binary", f"{order}i{label}", f"{order}f{scalar}")


def read_list(content: bytes, position: int, kind: str, encoding: Encoding) -> tuple[Array, int]:
    """The list of `kind` that starts at `position`, and the position after it."""
    count, bracket, start = _start(content, position)
    width, dtype = WIDTHS[kind], np.int32 if kind == "label" else np.float64
    shape = (width,) if width > 1 else ()
    if not bracket:  # An empty binary list is its count alone.
        return np.zeros((0, *shape), dtype), start
    if bracket == b"{":  # One value, repeated.
        end = _find(content, b"}", start)
        value = _numbers(content[start:end].translate(_NO_BRACKETS), dtype)
        if value.size != width or count is None:
            raise _damaged()
        return np.broadcast_to(value, (count, *shape)), end + 1
    if encoding.is_binary and count is not None:
        stored = np.dtype(encoding.label if kind == "label" else encoding.scalar)
        end = start + count * width * stored.itemsize
        if content[end : end + 1] != b")":
            raise _damaged()
        values = np.frombuffer(content, stored, count * width, start).astype(dtype)
    else:
        end = _nested_end(content, start) if shape and count != 0 else _find(content, b")", start)
        values = _numbers(content[start:end].translate(_NO_BRACKETS), dtype)
    if values.size % width or count not in (None, values.size // width):
        raise _damaged()
    return values.reshape(-1, *shape), end + 1


def read_faces(content: bytes, position: int) -> tuple[Array, Array]:
    """The sizes and the corners of faces that are written as text, such as 4(0 1 2 3)."""
    count, _, start = _start(content, position)
    # No corner is negative, so -1 marks where each face begins.
    numbers = _numbers(
        content[start : _nested_end(content, start)].replace(b"(", b" -1 ").translate(_NO_BRACKETS),
        np.int32,
    )
    marks = np.flatnonzero(numbers < 0)
    is_corner = np.ones(len(numbers), bool)
    is_corner[marks] = is_corner[marks - 1] = False
    sizes = numbers[marks - 1]
    if count not in (None, len(sizes)) or sizes.sum() != is_corner.sum():
        raise _damaged()
    return sizes, numbers[is_corner]


def read_block(content: bytes, position: int, skip: int) -> bytes:
    """One processor's part of a collated file, after `skip` others."""
    for _ in range(skip + 1):
        count, _, start = _start(content, position)
        position = start + (count or 0) + 1
    return content[start : position - 1]


def _start(content: bytes, position: int) -> tuple[int | None, bytes, int]:
    """A list's stated length, its opening bracket, and the position after that."""
    found = _START.match(content, position)
    if not found or not (found[2] or found[1] == b"0"):
        raise _damaged()
    return int(found[1]) if found[1] else None, found[2], found.end()


def _find(content: bytes, bracket: bytes, start: int) -> int:
    if (end := content.find(bracket, start)) < 0:
        raise _damaged()
    return end


def _nested_end(content: bytes, start: int) -> int:
    if not (found := _NESTED_END.search(content, start)):
        raise _damaged()
    return found.end() - 1


def _numbers(text: bytes, dtype: type) -> Array:
    if not text or text.isspace():
        return np.zeros(0, dtype)
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # Older versions of NumPy only warn of what is no number.
        try:
            return np.fromstring(text, dtype, sep=" ")
        except (ValueError, DeprecationWarning):
            raise _damaged() from None


def _damaged() -> Fault:
    return Fault(
        "a list in it is cut short or damaged. Copy it again, or let the solver finish writing"
    )
