"""A set of Deep-Flow-Prediction's airfoil flows, split so that no airfoil is in two splits."""

from pathlib import Path

import numpy as np

from hpc_train.util.errors import InputError
from jobs.benchmarks.suite.setting import PROGRAM, Job

_SHARES = {"test": 0.15, "val": 0.1}
_FEWEST_AIRFOILS = 3


def split_of(airfoils: set[str]) -> dict[str, str]:
    """The same names always get the same splits."""
    shuffled = np.random.default_rng(0).permutation(sorted(airfoils)).tolist()
    held = [s for s, share in _SHARES.items() for _ in range(max(1, round(share * len(airfoils))))]
    return dict.fromkeys(shuffled, "train") | dict(zip(shuffled, held, strict=False))


def in_published_layout(array: np.ndarray) -> np.ndarray:
    """Some copies of the generator put y before x, or the free stream inside the body."""
    solid = array[2] > 0.5
    if solid.any(axis=0).sum() > solid.any(axis=1).sum():  # A chord runs along x.
        array, solid = array.transpose(0, 2, 1), solid.T
    array = array.copy()
    if not array[:2, ~solid].any():
        array[:2] = np.median(array[:2, solid], axis=1)[:, None, None] * ~solid
    return array


def imported(source: Path, folder: Path) -> Path:
    """The files are named AIRFOIL_UX_UY.npz. The set is `data` in `folder`, which must be empty."""
    airfoil = {path: path.stem.rsplit("_", 2)[0] for path in sorted(source.glob("*.npz"))}
    if (count := len(set(airfoil.values()))) < _FEWEST_AIRFOILS:
        raise InputError(
            f"{source} has .npz files of {count} airfoils, and three splits need "
            f"{_FEWEST_AIRFOILS} or more. Give --airfoils a folder of AIRFOIL_UX_UY.npz files."
        )
    splits = split_of(set(airfoil.values()))
    for path, name in airfoil.items():
        (own := folder / "source" / splits[name]).mkdir(parents=True, exist_ok=True)
        with np.load(path) as file:
            if "a" not in file or file["a"].ndim != 3 or len(file["a"]) != 6:
                raise InputError(f"{path} needs an array 'a' of the shape (6, N, N).")
            np.savez(own / path.name, a=in_published_layout(file["a"]))
    arguments = [folder / "source", folder / "data", "--format", "deep-flow-prediction"]
    Job([*PROGRAM, "import", *arguments], folder).finish()
    return folder / "data"
