"""Simulating random obstacle flows into a data set, over any number of ranks."""

import json
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from hpc_train import lbm
from hpc_train.atomic import make_folder, remove_leftovers
from hpc_train.config.jobfile import write_yaml
from hpc_train.console import clock_text, progress, say
from hpc_train.data.catalog import (
    MANIFEST,
    SPLIT_FOLDERS,
    list_shots,
    read_manifest,
    split_folders,
)
from hpc_train.data.layout import SDF, Layout
from hpc_train.data.reader import read_shot
from hpc_train.data.writer import write_patched
from hpc_train.distributed.communicator import Communicator
from hpc_train.errors import InputError, RunError

# Each split has its own shot numbers, so growing one leaves the others as they are.
_NUMBERS = {
    "train": range(800_000),
    "validation": range(800_000, 900_000),
    "test": range(900_000, 1_000_000),
}
_DRAWS = 20


@dataclass(frozen=True)
class Recipe:
    """With a shot's number, all that its content depends on."""

    patch: int
    levels: int
    reynolds: float
    seed: int

    @property
    def cells(self) -> int:
        return self.patch << (self.levels - 1)


def generate(folder: Path, counts: dict[str, int], recipe: Recipe, comm: Communicator) -> None:
    """Bring each split up to its count. Whole shots from an earlier call are kept."""
    wanted = comm.on_root(lambda: _prepare(folder, counts, recipe))
    mine = [
        (number, path)
        for number, path in wanted[comm.rank :: comm.size]
        if not _is_whole(path, recipe)
    ]
    missing = sum(comm.allgather(len(mine)))
    say(
        f"Simulating {missing} flows of {recipe.cells} x {recipe.cells} cells at Re "
        f"{recipe.reynolds:g}; ranks: {comm.size}; already there: {len(wanted) - missing}."
    )
    began, redrawn = time.monotonic(), 0
    with progress("Simulating") as show:
        for done, (number, path) in enumerate(mine, 1):
            redrawn += _simulate(number, path, recipe)
            left = (time.monotonic() - began) / done * (len(mine) - done)
            show(done / len(mine), f"{clock_text(left)} left")
    if redrawn := sum(comm.allgather(redrawn)):
        say(f"Geometries that had no steady flow and were drawn again: {redrawn}.")
    say(f"The data set is in {folder} ({clock_text(time.monotonic() - began)}).")


def _prepare(folder: Path, counts: dict[str, int], recipe: Recipe) -> list[tuple[int, Path]]:
    try:
        lbm.check_settings(recipe.cells, recipe.reynolds)
    except ValueError as error:
        raise InputError(
            f"patch {recipe.patch}, levels {recipe.levels}, reynolds {recipe.reynolds:g}: {error}"
        ) from None
    if not any(counts.values()):
        raise InputError("No flows were asked for. Give --train, --val or --test a count.")
    for split, count in counts.items():
        if count > len(_NUMBERS[split]):
            raise InputError(f"The {split} split holds at most {len(_NUMBERS[split]):,} flows.")
    make_folder(folder)
    _claim(folder, recipe)
    wanted = []
    for split, count in counts.items():
        if count:
            place = folder / SPLIT_FOLDERS[split][0]
            make_folder(place)
            remove_leftovers(place)
            wanted += [
                (number, place / f"shot{number:06}.h5") for number in _NUMBERS[split][:count]
            ]
    return wanted


def _claim(folder: Path, recipe: Recipe) -> None:
    """Record the recipe, or refuse a folder that holds other data."""
    manifest = read_manifest(folder)
    if isinstance(earlier := manifest.get("generator"), dict):
        changes = [
            f"{name} {earlier.get(name)} there, {value} now"
            for name, value in asdict(recipe).items()
            if str(earlier.get(name)) != str(value)
        ]
        if changes:
            raise InputError(
                f"{folder} was generated with other settings ({'; '.join(changes)}). "
                "Repeat those, or choose another folder."
            )
    elif manifest or any(map(list_shots, [folder, *split_folders(folder).values()])):
        raise InputError(
            f"{folder} holds data that `generate` did not make. Choose another folder."
        )
    else:
        # The set-up and the random shapes are symmetric in y.
        described = {"inputs": [SDF], "targets": ["u", "v"], "mirror": "y"}
        write_yaml(folder / MANIFEST, described | {"generator": asdict(recipe)})


def _is_whole(path: Path, recipe: Recipe) -> bool:
    grid = (recipe.cells, recipe.cells)
    try:
        read_shot(path, Layout((SDF,), ("u", "v", "p"), grid, recipe.levels, True, True))
    except InputError:
        return False
    return True


def _simulate(number: int, path: Path, recipe: Recipe) -> int:
    """Write one shot. Returns how many geometries were rejected first."""
    random = np.random.default_rng([recipe.seed, number])
    for rejected in range(_DRAWS):
        geometry = lbm.random_obstacles(random)
        try:
            flow = lbm.solve(geometry, recipe.cells, recipe.reynolds)
        except lbm.NoSteadyFlow as error:
            last = error
            continue
        write_patched(
            path,
            flow.sdf,
            {"u": flow.u, "v": flow.v, "p": flow.p},
            levels=recipe.levels,
            domain=lbm.DOMAIN,
            number=number,
            attributes={
                "reynolds": recipe.reynolds,
                "obstacles": json.dumps(geometry.describe()),
                "solver_steps": flow.steps,
                "residual": flow.residual,
                "rejected_geometries": rejected,
            },
        )
        return rejected
    raise RunError(
        f"None of {_DRAWS} geometries for {path.name} has a steady flow at Re {recipe.reynolds:g} "
        f"({last}). Lower --reynolds."
    )
