"""Simulating flows past obstacles into a data set, over any number of ranks."""

import hashlib
import json
import os
import time
from collections import Counter
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpc_train.config.jobfile import write_yaml
from hpc_train.datasets.find_files import MANIFEST, list_shots, read_manifest, split_folders
from hpc_train.datasets.geometry_files import list_geometries, read_geometry
from hpc_train.datasets.layout import grid_text
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.console import format_duration, progress, say
from hpc_train.generation.shot_plan import (
    Attributes,
    Notes,
    PlannedShot,
    Recipe,
    listed,
    random_shots,
    shots_of_files,
)
from hpc_train.generation.steady_flows import SteadyFlows
from hpc_train.generation.trajectories import Trajectories, TrajectoryRecipe
from hpc_train.geometry.random_shapes import DEFAULT_KINDS
from hpc_train.solvers import lbm
from hpc_train.util.atomic import make_folder, remove_leftovers
from hpc_train.util.errors import InputError, RunError

__all__ = ["Recipe", "TrajectoryRecipe", "generate"]

_Flows = SteadyFlows | Trajectories
_UNSUITABLE = (lbm.NoSteadyFlow, lbm.NoShedding)
_DRAWS = 100
# What a manifest means by leaving these out.
_IMPLIED = {"dim": 2, "shapes": ",".join(DEFAULT_KINDS)}
# Attributes of a shot, and what is said of their sums.
_NOTES = {
    "rejected_geometries": "Geometries that had no {wanted} and were drawn again: {}.",
    "held_by_outlet": "Flows that are steady here, but would shed with the outlet far away: {}.",
    "irregular": "Wakes whose shedding does not repeat from one period to the next: {}.",
}


def generate(folder: Path, counts: dict[str, int], recipe: Recipe, comm: Communicator) -> None:
    """Bring each split up to its count. Intact shots from an earlier call are kept.

    With the user's own geometry, empty `counts` stand for one shot per file.
    """
    flows = Trajectories(recipe) if isinstance(recipe, TrajectoryRecipe) else SteadyFlows(recipe)
    wanted = comm.on_root(lambda: _prepare(folder, counts, recipe))
    damaged = [o for o in wanted[comm.rank :: comm.size] if not _is_intact(folder, o, flows)]
    # The missing shots are shared out again, since they may all have been one rank's.
    missing = sorted((o for part in comm.allgather(damaged) for o in part), key=lambda o: o.number)
    mine = missing[comm.rank :: comm.size]
    say(
        f"Simulating {flows.describe(len(missing))} of {grid_text(recipe.grid)} cells at Re "
        f"{recipe.reynolds_text}; ranks: {comm.size}; already there: {len(wanted) - len(missing)}."
    )
    began, tally, failures = time.monotonic(), Counter[str](), []
    with progress("Simulating") as show:
        for done, shot in enumerate(mine, 1):
            try:
                tally.update(_simulate(folder / shot.name, shot, flows))
            except _UNSUITABLE as error:
                (folder / shot.name).unlink(missing_ok=True)  # It may be of an earlier geometry.
                failures.append(f"{shot.source} (for {shot.name}): {error}")
            left = (time.monotonic() - began) / done * (len(mine) - done)
            show(done / len(mine), f"{format_duration(left)} left")
    for name, total in sorted(sum(comm.allgather(tally), Counter[str]()).items()):
        say(_NOTES[name].format(total, wanted=flows.wanted))
    failures = sorted(line for part in comm.allgather(failures) for line in part)
    if failures and comm.is_root:
        raise RunError(
            f"{folder} has {len(wanted) - len(failures)} of its {len(wanted)} flows. These have no "
            f"{flows.wanted}, and were left out:{listed(failures)}"
        )
    say(f"The data set is in {folder} ({format_duration(time.monotonic() - began)}).")


def _prepare(folder: Path, counts: dict[str, int], recipe: Recipe) -> list[PlannedShot]:
    recipe.check()
    record = recipe.record()
    if recipe.geometry is None:
        shots = random_shots(counts)
    else:
        shots = shots_of_files(list_geometries(recipe.geometry), counts, recipe)
        # Other names or counts would deal the files to other shots, and perhaps to other splits.
        names = b"/".join(os.fsencode(shot.source.name) for shot in shots if shot.source)
        sizes = Counter(shot.split for shot in shots)
        record["counts"] = ", ".join(f"{count} {split}" for split, count in sizes.items())
        record["file_names"] = f"sha256:{hashlib.sha256(names).hexdigest()[:12]}"
    make_folder(folder)
    _record_recipe(folder, recipe, record)
    for place in {folder / shot.name.parent for shot in shots}:
        make_folder(place)
        remove_leftovers(place)
    return shots


def _record_recipe(folder: Path, recipe: Recipe, record: dict[str, Any]) -> None:
    """Record the recipe, or refuse a folder that holds other data."""
    manifest = read_manifest(folder)
    if manifest.get("packed"):
        raise InputError(f"{folder} is packed. Extend the set that it came from, and pack that.")
    if isinstance(earlier := manifest.get("generator"), dict):
        earlier = _IMPLIED | earlier
        changes = [
            f"{name} {earlier.get(name, 'none')} there, {value} now"
            for name, value in ({"frames": "none"} | record).items()
            if str(earlier.get(name, "none")) != str(value)
        ]
        if changes:
            raise InputError(
                f"{folder} was generated with other settings ({'; '.join(changes)}). "
                "Repeat those, or choose another folder."
            )
    elif manifest or any(map(list_shots, [folder, *split_folders(folder).values()])):
        raise InputError(f"{folder} holds data that `generate` did not make. Choose a new folder.")
    else:
        write_yaml(folder / MANIFEST, recipe.training_options() | {"generator": record})


def _is_intact(folder: Path, shot: PlannedShot, flows: _Flows) -> bool:
    if not flows.is_intact(path := folder / shot.name):
        return False
    if shot.source is None:
        return True
    with h5py.File(path, "r", locking=False) as file:
        return bool(file.attrs.get("geometry_sha256") == shot.source_sha256.encode())


def _simulate(path: Path, shot: PlannedShot, flows: _Flows) -> Notes:
    """Write one shot, and return its part in the notes."""
    recipe = flows.recipe
    if shot.source is not None:
        file = read_geometry(shot.source, recipe.dim, recipe.cells)
        name = os.fsencode(shot.source.name).decode(errors="replace")
        about: Attributes = {"geometry": name, "geometry_sha256": file.sha256}
        return flows.write(path, shot, file.geometry, about, {})
    random = np.random.default_rng([recipe.seed, shot.number])
    for rejected in range(_DRAWS):
        geometry = flows.draw(random)
        about = {"obstacles": json.dumps(geometry.describe())}
        try:
            return flows.write(path, shot, geometry, about, {"rejected_geometries": rejected})
        except _UNSUITABLE as error:
            last = error
    raise RunError(
        f"All {_DRAWS} geometries for {shot.name} had no {flows.wanted} at Re "
        f"{recipe.reynolds_of(shot.number):g} ({last}). {flows.remedy}."
    )
