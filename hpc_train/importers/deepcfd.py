"""DeepCFD's channel flows: two pickled arrays on [sample, channel, x, y].

X holds the distance to the obstacle, a region label and the distance to the channel's walls.
Y holds u, v and p.

The names in a pickle resolve to the stand-ins below and never to NumPy's own constructors, which
would build object arrays too, and allocate whatever size the file declares.
"""

import pickle
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.datasets.shot_file import check_count, check_grid
from hpc_train.geometry.grids import Array, signed_distance
from hpc_train.importers import sources
from hpc_train.importers.settings import Settings

CREDIT = "DeepCFD, by Ribeiro, Rehman, Ahmed and Dengel (arXiv:2004.08826)"
SUFFIXES = (".pkl",)
_OBSTACLE, _OUTLET = 0, 4
_REMEDY = "Save it as one NumPy array of numbers."
_DAMAGE = (AttributeError, LookupError, MemoryError, OverflowError, TypeError, ValueError)


def read(source: sources.Source, settings: Settings) -> Iterator[sources.ImportedShot]:
    other = sources.partner(source.path, "Y")
    given, flows = load_array(source.path), load_array(other)
    if given.ndim != 4 or given.shape[1] != 3 or flows.shape != given.shape:
        raise sources.SourceError(
            f"it has the shape {given.shape} and {other.name} has {flows.shape}, but both must "
            "be (samples, 3, x, y). Are they one pair?"
        )
    check_count(len(given))
    check_grid(given.shape[2:])
    for index in range(len(given)):
        distance, region, wall_distance = given[index].transpose(0, 2, 1)
        if not np.isin(region, range(_OUTLET + 1)).all():
            raise sources.SourceError(
                f"in sample {index}, channel 1 is not a region label of 0 to {_OUTLET}. "
                "Are X and Y swapped?"
            )
        sdf = _signed(distance, region == _OBSTACLE)
        inputs = {"SDF": sdf, "region": region, "wall_distance": wall_distance}
        targets = dict(zip("uvp", flows[index].transpose(0, 2, 1), strict=True))
        yield sources.ImportedShot.of(inputs, targets, place=(index, len(given)))


def _signed(distance: Array, solid: Array) -> Array:
    """The labels decide what is solid. What the file stores inside the obstacle is not trusted to
    be a distance, so that part comes from the labels too, in the file's unit of length."""
    in_cells = signed_distance(solid)
    outside = np.abs(distance)
    measured = ~solid & (outside > 0)
    spacing = np.median(outside[measured] / in_cells[measured]) if measured.any() else 1.0
    return np.where(solid | (outside == 0), in_cells * spacing, outside)


def load_array(path: Path) -> Array:
    """Read a pickled NumPy array, and refuse any other pickle."""
    with sources.reading(path):
        sources.check_bytes(path.stat().st_size, "the pickle", "Save fewer samples in a file.")
        try:
            with path.open("rb") as file:
                content = _Unpickler(file, encoding="latin1").load()  # As Python 2 wrote bytes.
        except _DAMAGE as error:
            raise sources.damaged(error) from None
        if not isinstance(content, _ArrayStandIn) or content.values is None:
            raise sources.SourceError(
                f"it holds a {type(content).__name__}, not an array. {_REMEDY}"
            )
        return content.values


class _DtypeStandIn:
    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[fiub]\d+", code):
            kind = "Python objects" if code.startswith("O") else f"the type {code}"
            raise sources.SourceError(f"its array holds {kind}, which is refused. {_REMEDY}")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _ArrayStandIn:
    values: Array | None = None

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, fortran, raw = state[-4:]
        self.values = _from_buffer(raw, kind, shape, "F" if fortran else "C").values


def _from_buffer(
    raw: bytes | str, kind: _DtypeStandIn, shape: tuple[int, ...], order: Any, axes: Any = None
) -> _ArrayStandIn:
    flat = np.frombuffer(raw.encode("latin1") if isinstance(raw, str) else raw, kind.dtype)
    array = _ArrayStandIn()
    # Recent NumPy stores a transposed array in its memory's order, with the axes to restore.
    array.values = flat.reshape(shape, order="C" if order == "K" else order)
    if order == "K":
        array.values = array.values.transpose(axes)
    return array


def _text_as_bytes(text: str = "", _: str = "latin1") -> str:
    """Protocols 0 to 2 spell bytes as a call on text, which `_from_buffer` takes as it is."""
    return text


_ADMITTED: dict[str, Any] = {
    "numpy.dtype": _DtypeStandIn,
    "numpy.ndarray": _ArrayStandIn,
    "numpy.core.multiarray._reconstruct": _ArrayStandIn,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _text_as_bytes,
    "__builtin__.bytes": _text_as_bytes,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        admitted = _ADMITTED.get(f"{module.replace('numpy._core', 'numpy.core')}.{name}")
        if admitted is None:
            raise sources.SourceError(
                f"it holds a {module}.{name}, and only NumPy arrays are unpickled. {_REMEDY}"
            )
        return admitted
