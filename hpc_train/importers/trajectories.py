"""What the HDF5 collections of time-dependent runs share."""

from collections.abc import Callable
from pathlib import Path

import h5py

from hpc_train.geometry.grids import Array
from hpc_train.importers.conventions import with_usual_names
from hpc_train.importers.sources import ImportedShot, SourceError


def open_hdf5(path: Path) -> h5py.File:
    path.open("rb").close()  # Python's message for a missing file or permission is the clearer.
    return h5py.File(path, "r", locking=False)


def numbers(group: h5py.Group, name: str) -> h5py.Dataset:
    item = group.get(name)
    if not isinstance(item, h5py.Dataset) or item.shape is None or item.dtype.kind not in "fiub":
        where = f"{group.name}/{name}".lstrip("/")
        raise SourceError(f"it has no array of real numbers named {where}. Check --format.")
    return item


def from_the_start(
    constants: dict[str, Array], state: Callable[[int], dict[str, Array]], step: int
) -> ImportedShot:
    """The state at `step` as targets. Runs differ by how they start, so that is an input."""
    targets = with_usual_names(state(step))
    inputs = with_usual_names(constants)
    if step:
        start = with_usual_names(state(0))
        inputs |= {f"{name}_initial": values for name, values in start.items()}
    if both := inputs.keys() & targets.keys():
        raise SourceError(f"{min(both)} names both a constant and a changing field. Rename one.")
    return ImportedShot.of(inputs, targets)
