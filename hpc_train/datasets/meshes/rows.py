"""Reading a few points of a mesh shot, without the rest of its file."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.datasets.files import Variable, blaming, open_file
from hpc_train.geometry.grids import Array


def read_rows(
    path: Path, names: Sequence[str], rows: Array, rename: Mapping[str, str] | None
) -> dict[str, Array]:
    """For a file that has been read whole before, and was sound."""
    stored = {new: old for old, new in (rename or {}).items()}
    with blaming(path), closing(open_file(path)) as file:
        found = {}
        for name in names:
            variable = file.variable(stored.get(name, name)) or file.variable(name)
            assert variable
            found[name] = _Rows(variable, rows).values(dtype=np.float64)
    return found


class _Rows(Variable):
    """Some entries of a variable, which are unpacked as all of them would be."""

    def __init__(self, whole: Variable, rows: Array) -> None:
        self._whole, self._rows = whole, rows
        self.name, self.shape, self.dtype = whole.name, rows.shape, whole.dtype

    def attribute(self, name: str) -> Any:
        return self._whole.attribute(name)

    def axis_names(self) -> tuple[str, ...]:
        return self._whole.axis_names()

    def raw(self, selection: object = None) -> Array:
        return self._whole.take(self._rows)
