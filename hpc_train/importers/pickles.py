"""Reading a pickled NumPy array, and no other pickle.

The names in the file resolve to the stand-ins below and never to NumPy's own constructors, which
would build object arrays too, and allocate whatever size the file declares.
"""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.importers.sources import SourceError, check_bytes, damaged, reading

_REMEDY = "Save it as one NumPy array of numbers."
_DAMAGE = (AttributeError, LookupError, MemoryError, OverflowError, TypeError, ValueError)


def load_array(path: Path) -> Array:
    with reading(path):
        check_bytes(path.stat().st_size, "the pickle", "Save fewer samples in a file.")
        try:
            with path.open("rb") as file:
                content = _Unpickler(file, encoding="latin1").load()  # As Python 2 wrote bytes.
        except _DAMAGE as error:
            raise damaged(error) from None
        if not isinstance(content, _ArrayStandIn) or content.values is None:
            raise SourceError(f"it holds a {type(content).__name__}, not an array. {_REMEDY}")
        return content.values


class _DtypeStandIn:
    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[fiub]\d+", code):
            kind = "Python objects" if code.startswith("O") else f"the type {code}"
            raise SourceError(f"its array holds {kind}, which is refused. {_REMEDY}")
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
            raise SourceError(
                f"it holds a {module}.{name}, and only NumPy arrays are unpickled. {_REMEDY}"
            )
        return admitted
