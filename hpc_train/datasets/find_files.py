"""Which files form a data set, which split each is in, and what the set says of itself."""

import os
import re
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from h5py import is_hdf5

from hpc_train.config.jobfile import read_yaml
from hpc_train.datasets.files import blaming
from hpc_train.datasets.options import FieldOptions, GridOptions
from hpc_train.datasets.shot_file import ShotFile
from hpc_train.distributed.console import say
from hpc_train.util.errors import InputError

MANIFEST = "dataset.yaml"
SPLIT_FOLDERS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_MANIFEST_OPTIONS = (
    "inputs",
    "targets",
    "rename",
    "fluid_side",
    "dim",
    "mirror",
    "mirror_negate",
    "symmetries",
    "inflow",
    "no_slip",
    "periodic",
)
_SUFFIXES = (".h5", ".hdf5", ".nc", ".nc4")
_MAYBE_HDF5 = (".hdf", ".mat")


def find_files(folder: Path) -> dict[str, list[Path]]:
    """The files of each split. In a set without splits, all are under ""."""
    found = split_folders(folder)
    for place in (folder, *found.values()):
        others = (p for p in _entries(place) if not p.suffix and p not in found.values())
        for other in others:
            if other.is_dir() and os.access(other, os.R_OK) and (count := len(_data_files(other))):
                say(f"Warning: {other} is no split folder, so its {count} files are unused.")
    if not found:
        return _by_file_name(list_shots(folder))
    if count := len(_data_files(folder)):
        say(f"Warning: {count} files in {folder} are in none of its split folders, and unused.")
    return {split: list_shots(path) for split, path in found.items()}


def typical_shot_file(folder: Path) -> Path | None:
    """One from the middle of a split, and so not a stray file, found without reading any."""
    return next(iter(some_shot_files(folder)), None)


def some_shot_files(folder: Path) -> list[Path]:
    """The middle, the first and the last file of a split."""
    files = next(filter(None, map(_data_files, split_folders(folder).values() or [folder])), [])
    return list(dict.fromkeys(files[n] for n in (len(files) // 2, 0, -1))) if files else []


def _by_file_name(files: list[Path]) -> dict[str, list[Path]]:
    """Files that are all named like `train.h5` or `flows_test_2.h5` are split as they say."""
    splits: dict[str, list[Path]] = {split: [] for split in SPLIT_FOLDERS}
    for path in files:
        words = set(re.findall(r"[a-z]+", path.stem.lower()))
        named = [split for split, names in SPLIT_FOLDERS.items() if words & set(names)]
        if len(named) != 1:
            return {"": files}
        splits[named[0]].append(path)
    return splits if sum(map(bool, splits.values())) > 1 else {"": files}


def split_folders(folder: Path) -> dict[str, Path]:
    entries = _entries(folder)
    found = {}
    for split, names in SPLIT_FOLDERS.items():
        matches = [path for path in entries if path.name.lower() in names and path.is_dir()]
        if len(matches) > 1:
            raise InputError(f"{' and '.join(map(str, matches))} are both the {split} split.")
        if matches:
            found[split] = matches[0]
    return found


def list_shots(folder: Path) -> list[Path]:
    """A folder's shots, without a mesh or statistics file whose name and fields differ."""
    files = _data_files(folder)
    if unused := sorted(set(_matlab_files(folder)) - set(files)):
        say(
            f"Warning: {unused[0]} is unused (such files: {len(unused)}). MATLAB's default format "
            "is read only in a folder without HDF5, NetCDF or MATLAB 7.3 files."
        )
    kinds = {path: re.sub(r"^(shot).*|[\d_.+-]", r"\1", path.stem.lower()) for path in files}
    counts = Counter(kinds.values())
    usual = "shot" if "shot" in counts else max(counts, key=counts.__getitem__, default="")
    others = [path for path in files if kinds[path] != usual]
    if not others or (usual != "shot" and counts[usual] <= len(others)):
        return files
    fields = _fields(next(path for path in files if kinds[path] == usual))
    strays = {p for p in others if fields and (own := _fields(p)) is not None and not own & fields}
    for path in sorted(strays):
        say(f"Passing over {path}: it has none of the shots' fields.")
    return [path for path in files if path not in strays]


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    return read_yaml(path) if os.path.isfile(path) else {}


def set_folder(place: Path) -> Path:
    """The folder whose dataset.yaml holds for a file or a folder of shots."""
    folder = place.parent if place.is_file() else place
    is_split = any(folder.name.lower() in names for names in SPLIT_FOLDERS.values())
    return folder.parent if is_split and not manifest_options(folder) else folder


def manifest_options(folder: Path, group: type[FieldOptions] = GridOptions) -> dict[str, Any]:
    """The training options that the set records for itself."""
    recorded = {k: v for k, v in read_manifest(folder).items() if k in _MANIFEST_OPTIONS}
    known = {name: value for name, value in recorded.items() if name in group.model_fields}
    return group.parse(known, str(folder / MANIFEST)).given()


def _fields(path: Path) -> set[str] | None:
    """The names of a file's fields, or None for a damaged file, which may still be a shot."""
    try:
        with blaming(path), closing(ShotFile(path)) as file:
            return {name.rpartition("/")[2].lower() for name in file.field_names()}
    except InputError:
        return None


def _data_files(folder: Path) -> list[Path]:
    """Beside other shots, files in MATLAB's default format are usually their sources or notes."""
    kinds = {path: path.suffix.lower() for path in _entries(folder)}
    found = [p for p, k in kinds.items() if k in _SUFFIXES or (k in _MAYBE_HDF5 and is_hdf5(p))]
    return found or _matlab_files(folder)


def _matlab_files(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.suffix.lower() == ".mat"]


def _entries(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]
    except FileNotFoundError:
        raise InputError(
            f"The data folder {folder} does not exist. Point --data_dir at your shots, or make "
            "some with `hpc-train generate`."
        ) from None
    except NotADirectoryError:
        raise InputError(f"{folder} is a file. Name the folder that holds the shots.") from None
    except OSError as error:
        raise InputError(f"Cannot list the data folder {folder}: {error.strerror}.") from None
