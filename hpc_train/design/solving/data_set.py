"""Adding one solved case to a data set, which is then as if `import` had made it."""

import filecmp
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py

from hpc_train.config.jobfile import read_yaml, write_yaml
from hpc_train.datasets.find_files import (
    MANIFEST,
    SPLIT_FOLDERS,
    read_manifest,
    split_folders,
    typical_shot_file,
)
from hpc_train.datasets.layout import SDF
from hpc_train.datasets.meshes.reader import is_mesh_shot
from hpc_train.datasets.writer import write_patched
from hpc_train.design.solving.case import Case
from hpc_train.util.atomic import atomic_path, make_folder


class UnfitCase(Exception):
    """A solved case differs from the set in its fields or its grid."""


def add_shot(
    case: Case, folder: Path, split: str, inputs: list[str], say_once: Callable[[str, str], None]
) -> Path:
    """`inputs` are the parameters that a new set's manifest names."""
    make_folder(folder)
    place = split_folders(folder).get(split, folder / SPLIT_FOLDERS[split][0])
    path = place / f"shot_{case.name}.h5"
    patched = case.notes / "patched.h5"
    if path.exists():
        if any(own.exists() and _is_same(path, own) for own in (case.shot, patched)):
            return path
        raise UnfitCase(f"{path} exists already, and is another case's.")
    shot, other = case.shot, typical_shot_file(folder)
    own, record = read_yaml(case.notes / MANIFEST), case.record
    _require_fit(case, own, manifest := read_manifest(folder), other)
    if other and (levels := _levels(other)):
        _write_patched(shot := patched, case.shot, levels)
    if manifest:
        if own.get("no_slip") is False and "no_slip" not in manifest:
            write_yaml(folder / MANIFEST, manifest | {"no_slip": False})
    else:
        write_yaml(folder / MANIFEST, own | {"inputs": [*own["inputs"], *inputs] or ["none"]})
        for note in record.notes:
            say_once(note, f"{case.name}: {note}")
    for kind, text in record.warnings.items():
        say_once(kind, f"Warning: {case.name}: {text}")
    make_folder(place)
    with atomic_path(path) as temporary:
        try:
            os.link(shot, temporary)  # It takes no space.
        except OSError:
            shutil.copyfile(shot, temporary)
    return path


def _is_same(first: Path, second: Path) -> bool:
    return first.samefile(second) or filecmp.cmp(first, second, shallow=False)


def _require_fit(
    case: Case, own: dict[str, Any], manifest: dict[str, Any], other: Path | None
) -> None:
    with h5py.File(case.shot, "r", locking=False) as file:
        names = {*file, "none"}
    if is_mesh_shot(case.shot):
        names.add(SDF)  # A mesh's distances are computed when they are needed.
    needed = [name for key in ("inputs", "targets") for name in _names(manifest.get(key))]
    stored_as = {new: old for old, new in dict(manifest.get("rename") or {}).items()}
    if missing := [name for name in needed if not {name, stored_as.get(name)} & names]:
        raise UnfitCase(
            f"It has no {', '.join(missing)}, which the data set has. Its own fields are "
            f"{', '.join(own['targets'])}."
        )
    if other and (theirs := _places(other)) and (ours := _places(case.shot)) != theirs:
        raise UnfitCase(f"It is on {ours}, and the data set on {theirs}.")


def _names(entry: Any) -> list[str]:
    return [name.strip() for name in entry.split(",")] if isinstance(entry, str) else entry or []


def _places(shot: Path) -> str:
    """What all shots of a set share. It is empty for a layout that `import` does not write."""
    if not h5py.is_hdf5(shot):
        return ""
    on_mesh = is_mesh_shot(shot)
    with h5py.File(shot, "r", locking=False) as file:
        if on_mesh:
            return f"a {3 if {'z', 'face_z'} & set(file) else 2}-D mesh"
        sizes = [file[axis].size for axis in "xyz" if axis in file]
        if levels := _levels_in(file):
            shape = file[f"{SDF}_lv{levels - 1}"].shape
            sizes = [cells << levels - 1 for cells in shape[len(shape) // 2 :][::-1]]
    return f"a grid of {' x '.join(map(str, sizes))} cells" if sizes else ""


def _levels(shot: Path) -> int:
    """Those of a patched shot, as `generate` writes it, and otherwise 0."""
    if not h5py.is_hdf5(shot):
        return 0
    with h5py.File(shot, "r", locking=False) as file:
        return _levels_in(file)


def _levels_in(file: h5py.File) -> int:
    return sum(name.startswith(f"{SDF}_lv") for name in file)


def _write_patched(path: Path, plain: Path, levels: int) -> None:
    """All shots of a set must have one layout."""
    with h5py.File(plain, "r", locking=False) as file:
        arrays = {name: file[name][()] for name in file}
    x, sdf = arrays["x"], arrays.pop(SDF)
    half = (x[1] - x[0]) / 2
    write_patched(
        path,
        sdf,
        {name: values for name, values in arrays.items() if values.shape == sdf.shape},
        levels=levels,
        domain=(x[0] - half, x[-1] + half),
        number=0,
        attributes={},
        parameters={n: float(own) for n, own in arrays.items() if not own.shape and n != "m"},
    )
