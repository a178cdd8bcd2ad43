"""A generated set's recipe, its shots, and where the geometry of each comes from."""

from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.datasets.find_files import SPLIT_FOLDERS
from hpc_train.datasets.geometry_files import read_geometry
from hpc_train.datasets.layout import SDF
from hpc_train.distributed.console import say
from hpc_train.geometry.domain import check_settings
from hpc_train.geometry.random_shapes import DEFAULT_KINDS, KINDS
from hpc_train.solvers import lbm
from hpc_train.util.errors import InputError, suggest
from hpc_train.util.netcdf import Attribute

Attributes = dict[str, Attribute]
Notes = dict[str, int]  # Attributes of a shot, whose sums over the set the command reports.

REYNOLDS = "Re"
# Past this, even one circle of the reference diameter sheds vortices.
MAX_BLUFF_REYNOLDS = 50.0
_STANDARD_REYNOLDS = 20.0
# Each split has its own shot numbers, so growing one leaves the others as they are.
_NUMBERS = {
    "train": range(800_000),
    "validation": range(800_000, 900_000),
    "test": range(900_000, 1_000_000),
}
_MOST_LISTED = 20


@dataclass(frozen=True)
class Recipe:
    """All that a shot's content depends on, besides its number."""

    patch: int
    levels: int
    reynolds: float | tuple[float, float]
    seed: int
    dim: int = 2
    shapes: tuple[str, ...] = DEFAULT_KINDS
    geometry: Path | None = None  # The user's own file or folder, in place of `shapes`.

    @property
    def cells(self) -> int:
        return self.patch << (self.levels - 1)

    @property
    def grid(self) -> tuple[int, ...]:
        return (self.cells,) * self.dim

    @property
    def limits(self) -> tuple[float, float]:
        return self.reynolds if isinstance(self.reynolds, tuple) else (self.reynolds, self.reynolds)

    @property
    def varies(self) -> bool:
        return self.limits[0] != self.limits[1]

    @property
    def reynolds_text(self) -> str:
        return ":".join(f"{limit:.15g}" for limit in sorted(set(self.limits)))

    @property
    def is_standard(self) -> bool:
        """True for the benchmark's sets, which keep a flow that only the outlet makes steady."""
        usual = self.geometry is None and self.dim == 2 and {*self.shapes} == {*DEFAULT_KINDS}
        return usual and self.limits[1] <= _STANDARD_REYNOLDS

    def reynolds_of(self, number: int) -> float:
        """A range has its own random stream, so it leaves the obstacles of a seed as they are."""
        if not self.varies:
            return self.limits[0]
        # Rounded as the shot stores it.
        drawn = np.float32(np.random.default_rng([self.seed, number, 1]).uniform(*self.limits))
        return float(np.clip(float(drawn), *self.limits))

    def check(self) -> None:
        try:
            for reynolds in self.limits:
                check_settings(self.cells, reynolds, self.dim)
        except ValueError as error:
            raise InputError(
                f"patch {self.patch}, levels {self.levels}, reynolds {self.reynolds_text}: {error}"
            ) from None
        if self.geometry is not None:
            return
        self.check_shapes(KINDS)
        if self.dim == 2 and {*self.shapes} != {"naca"} and self.limits[1] > MAX_BLUFF_REYNOLDS:
            raise InputError(
                f"--reynolds {self.reynolds_text}: past {MAX_BLUFF_REYNOLDS:g}, most of these "
                "obstacles shed vortices, so their flow is not steady. Lower it, or use slender "
                "bodies: --shapes naca, or your own with --geometry."
            )

    def check_shapes(self, known: tuple[str, ...]) -> None:
        for kind in self.shapes or ("",):
            if kind not in known:
                hint = suggest(kind, known)
                raise InputError(f"--shapes: '{kind}' is none of {', '.join(known)}.{hint}")

    def training_options(self) -> dict[str, Any]:
        """What the manifest tells training."""
        inputs = [SDF, REYNOLDS] if self.varies else [SDF]
        options: dict[str, Any] = {"inputs": inputs, "targets": [*lbm.field_names(self.dim)[:-1]]}
        # The set-up and the random shapes are symmetric in y. The user's shapes need not be.
        if self.geometry:
            return options
        symmetries = ["shift_y"] if self.dim == 2 else ["rotate_x", "shift_y", "shift_z"]
        return options | {"mirror": "y", "symmetries": symmetries}

    def record(self) -> dict[str, Any]:
        """What the manifest keeps, so that a later call can tell whether it means the same set."""
        kinds = ",".join(kind for kind in KINDS if kind in self.shapes)
        return {
            "patch": self.patch,
            "levels": self.levels,
            "reynolds": self.reynolds_text if self.varies else float(self.limits[0]),
            "seed": self.seed,
            "dim": self.dim,
            "shapes": "own" if self.geometry else kinds,
        }


@dataclass(frozen=True)
class PlannedShot:
    """One shot to simulate."""

    split: str
    number: int
    source: Path | None = None
    source_sha256: str = ""

    @property
    def name(self) -> Path:
        return Path(SPLIT_FOLDERS[self.split][0], f"shot{self.number:06}.h5")


def random_shots(counts: dict[str, int]) -> list[PlannedShot]:
    if not any(counts.values()):
        raise InputError("No flows were asked for. Give --train, --val or --test a count.")
    for split, count in counts.items():
        if count > len(_NUMBERS[split]):
            raise InputError(f"The {split} split holds at most {len(_NUMBERS[split]):,} flows.")
    return [
        PlannedShot(split, n) for split in _NUMBERS for n in _NUMBERS[split][: counts.get(split, 0)]
    ]


def shots_of_files(files: list[Path], counts: dict[str, int], recipe: Recipe) -> list[PlannedShot]:
    """Deal the files to the splits in turn, and read each, to refuse bad ones before any work."""
    if not counts:  # One shot for each file, with a tenth of them in each held-out split.
        held_out = max(1, round(len(files) / 10)) if len(files) >= 3 else 0
        counts = {"train": len(files) - 2 * held_out, "validation": held_out, "test": held_out}
    shots = random_shots(counts)
    if len(shots) > len(files) and not recipe.varies:
        raise InputError(
            f"{len(shots)} flows were asked for, but {recipe.geometry} has a geometry for only "
            f"{len(files)}. Lower the counts or leave them out, or give --reynolds a range."
        )
    if len(shots) < len(files):
        say(f"Using the first {len(shots)} of the {len(files)} files in {recipe.geometry}.")
        files = files[: len(shots)]
    sums = _read_all(files, recipe)
    turns = {split: cycle(share) for split, share in _shares(files, counts).items()}
    sources = ((shot, next(turns[shot.split])) for shot in shots)
    return [replace(shot, source=path, source_sha256=sums[path]) for shot, path in sources]


def listed(lines: list[str], most: int = _MOST_LISTED) -> str:
    more = [f"and {len(lines) - most} more"] if len(lines) > most else []
    return "".join(f"\n  {line}" for line in lines[:most] + more)


def _shares(files: list[Path], counts: dict[str, int]) -> dict[str, list[Path]]:
    """Each split's own files, in proportion to its count, so that none tests on what it trained."""
    sizes = {split: 1 for split in _NUMBERS if counts.get(split)}
    if len(files) < len(sizes):
        say("The splits share their geometry, so they differ in the Reynolds number alone.")
        return dict.fromkeys(sizes, files)
    for _ in range(len(files) - len(sizes)):
        sizes[min(sizes, key=lambda split: sizes[split] / counts[split])] += 1
    shares = {}
    for split, size in sizes.items():
        shares[split], files = files[:size], files[size:]
    return shares


def _read_all(files: list[Path], recipe: Recipe) -> dict[Path, str]:
    sums, faults, inverted, notes = {}, [], [], []
    for path in files:
        try:
            file = read_geometry(path, recipe.dim, recipe.cells)
        except InputError as error:
            faults.append(str(error))
            continue
        sums[path] = file.sha256
        if file.inverted:
            inverted.append(str(path))
        notes += [f"{path}: {note}" for note in file.notes]
    if faults:
        several = f"{len(faults)} geometries were refused:{listed(faults)}"
        raise InputError(several if len(faults) > 1 else faults[0])
    if inverted:
        say(f"Read with solid and fluid exchanged, as the border must be fluid:{listed(inverted)}")
    if notes:
        say(f"Notes on the geometry:{listed(notes)}")
    return sums
