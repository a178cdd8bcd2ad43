"""Which shots a generated set has, and where the geometry of each comes from."""

from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path

from hpc_train.datasets.find_files import SPLIT_FOLDERS
from hpc_train.datasets.geometry_files import read_geometry
from hpc_train.distributed.console import say
from hpc_train.generation.recipe import Recipe
from hpc_train.util.errors import InputError

# Each split has its own shot numbers, so growing one leaves the others as they are.
_NUMBERS = {
    "train": range(800_000),
    "validation": range(800_000, 900_000),
    "test": range(900_000, 1_000_000),
}
_MOST_LISTED = 20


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


def counts_for_files(files: int) -> dict[str, int]:
    """One shot for each file, with a tenth of them in each held-out split."""
    held_out = max(1, round(files / 10)) if files >= 3 else 0
    return {"train": files - 2 * held_out, "validation": held_out, "test": held_out}


def shots_of_files(files: list[Path], counts: dict[str, int], recipe: Recipe) -> list[PlannedShot]:
    """Deal the files to the splits in turn, and read each, to refuse bad ones before any work."""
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
    sources = [next(turns[shot.split]) for shot in shots]
    return [
        replace(shot, source=source, source_sha256=sums[source])
        for shot, source in zip(shots, sources, strict=True)
    ]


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
