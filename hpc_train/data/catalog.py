"""Which files form a data set, which split each is in, and what the set says of itself."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpc_train.config.jobfile import read_yaml
from hpc_train.config.options import parse_options
from hpc_train.console import say
from hpc_train.data.reader import shares_no_field
from hpc_train.errors import InputError

MANIFEST = "dataset.yaml"
SPLIT_FOLDERS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_SUFFIXES = (".h5", ".hdf5", ".nc")
_MANIFEST_OPTIONS = ("inputs", "targets", "mirror", "mirror_negate")


@dataclass(frozen=True)
class Catalog:
    """The shots of each split that has any."""

    shots: dict[str, list[Path]]
    by_ratio: bool


def find_shots(folder: Path, validation_ratio: float, test_ratio: float) -> Catalog:
    shots = shots_in_split_folders(folder)
    if shots is None:
        return Catalog(split_by_ratio(list_shots(folder), validation_ratio, test_ratio), True)
    if loose := list_shots(folder):
        say(
            f"Warning: {len(loose)} files in {folder} are in none of its split folders, and unused."
        )
    return Catalog({split: paths for split, paths in shots.items() if paths}, False)


def shots_in_split_folders(folder: Path) -> dict[str, list[Path]] | None:
    """None where the set has no split folders."""
    found = split_folders(folder)
    return {split: list_shots(path) for split, path in found.items()} if found else None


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
    shots = [path for path in _entries(folder) if path.suffix.lower() in _SUFFIXES]
    seen: dict[str, Path] = {}
    for path in shots:
        if seen.setdefault(path.stem, path) != path:
            raise InputError(f"{seen[path.stem]} and {path.name} name the same shot. Keep one.")
    model = next((path for path in shots if path.name.startswith("shot")), None)
    others = [path for path in shots if model and not path.name.startswith("shot")]
    strays = {path for path in others if model and shares_no_field(path, model)}
    for path in sorted(strays):
        say(f"Passing over {path}: it has none of the shots' fields.")
    return [path for path in shots if path not in strays]


def split_by_ratio(
    shots: list[Path], validation_ratio: float, test_ratio: float
) -> dict[str, list[Path]]:
    """A split that depends on the names alone, so runs with other seeds share their test set."""
    order = sorted(shots, key=lambda path: hashlib.sha256(os.fsencode(path.stem)).digest())
    n_test, n_validation = (
        max(1, round(ratio * len(shots))) if ratio else 0
        for ratio in (test_ratio, validation_ratio)
    )
    held_out = n_test + n_validation
    splits = {
        "train": order[held_out:],
        "validation": order[n_test:held_out],
        "test": order[:n_test],
    }
    return {split: sorted(paths) for split, paths in splits.items() if paths}


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    return read_yaml(path) if os.path.isfile(path) else {}


def manifest_options(folder: Path) -> dict[str, Any]:
    """The training options that the set records for itself."""
    recorded = {k: v for k, v in read_manifest(folder).items() if k in _MANIFEST_OPTIONS}
    return parse_options(recorded, str(folder / MANIFEST)).given()


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder / name for name in os.listdir(folder) if not name.startswith("."))
    except FileNotFoundError:
        raise InputError(
            f"The data folder {folder} does not exist. Point --data_dir at your shots, or make "
            "some with `hpc-train generate`."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot list the data folder {folder}: {error.strerror}.") from None
