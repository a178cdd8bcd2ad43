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
from hpc_train.datasets.layout import SDF, Layout, grid_text
from hpc_train.datasets.reader import read_shot
from hpc_train.datasets.writer import write_patched
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.console import format_duration, progress, say
from hpc_train.generation.shot_plan import (
    REYNOLDS,
    PlannedShot,
    Recipe,
    listed,
    random_shots,
    shots_of_files,
)
from hpc_train.geometry.domain import DOMAIN, Obstacles
from hpc_train.geometry.random_shapes import DEFAULT_KINDS, random_obstacles
from hpc_train.geometry.shapes import Geometry
from hpc_train.solvers import lbm
from hpc_train.util.atomic import make_folder, remove_leftovers
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.netcdf import Attribute

__all__ = ["Recipe", "generate"]

_Notes = dict[str, int]  # What a shot adds to each of `_NOTES`.
_DRAWS = 100
# What a manifest means by leaving these out.
_IMPLIED = {"dim": 2, "shapes": ",".join(DEFAULT_KINDS)}
# Attributes of a shot, and what is said of their sums.
_NOTES = {
    "rejected_geometries": "Geometries that had no steady flow and were drawn again: {}.",
    "held_by_outlet": "Flows that are steady here, but would shed with the outlet far away: {}.",
}


def generate(folder: Path, counts: dict[str, int], recipe: Recipe, comm: Communicator) -> None:
    """Bring each split up to its count. Intact shots from an earlier call are kept.

    With the user's own geometry, empty `counts` stand for one shot per file.
    """
    wanted = comm.on_root(lambda: _prepare(folder, counts, recipe))
    damaged = [o for o in wanted[comm.rank :: comm.size] if not _is_intact(folder, o, recipe)]
    # The missing shots are shared out again, since they may all have been one rank's.
    missing = sorted((o for part in comm.allgather(damaged) for o in part), key=lambda o: o.number)
    mine = missing[comm.rank :: comm.size]
    say(
        f"Simulating {len(missing)} flows of {grid_text((recipe.cells,) * recipe.dim)} cells at Re "
        f"{recipe.reynolds_text}; ranks: {comm.size}; already there: {len(wanted) - len(missing)}."
    )
    began, tally, failures = time.monotonic(), Counter[str](), []
    with progress("Simulating") as show:
        for done, shot in enumerate(mine, 1):
            try:
                tally.update(_simulate(folder / shot.name, shot, recipe))
            except lbm.NoSteadyFlow as error:
                (folder / shot.name).unlink(missing_ok=True)  # It may be of an earlier geometry.
                failures.append(f"{shot.source} (for {shot.name}): {error}")
            left = (time.monotonic() - began) / done * (len(mine) - done)
            show(done / len(mine), f"{format_duration(left)} left")
    for name, total in sorted(sum(comm.allgather(tally), Counter[str]()).items()):
        say(_NOTES[name].format(total))
    failures = sorted(line for part in comm.allgather(failures) for line in part)
    if failures and comm.is_root:
        raise RunError(
            f"{folder} has {len(wanted) - len(failures)} of its {len(wanted)} flows. These have no "
            f"steady state, and were left out:{listed(failures)}"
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
            for name, value in record.items()
            if str(earlier.get(name)) != str(value)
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


def _is_intact(folder: Path, shot: PlannedShot, recipe: Recipe) -> bool:
    path, grid = folder / shot.name, (recipe.cells,) * recipe.dim
    fields = lbm.field_names(recipe.dim)
    try:
        read_shot(path, Layout((SDF,), fields, grid, recipe.levels, patched=True, masked=True))
    except InputError:
        return False
    if shot.source is None:
        return True
    with h5py.File(path, "r", locking=False) as file:
        return bool(file.attrs.get("geometry_sha256") == shot.source_sha256.encode())


def _simulate(path: Path, shot: PlannedShot, recipe: Recipe) -> _Notes:
    """Write one shot, and return its part in the notes."""
    reynolds = recipe.reynolds_of(shot.number)
    described: dict[str, Attribute]
    if shot.source is None:
        geometry, flow, notes = _draw(shot, recipe, reynolds)
        described = {"obstacles": json.dumps(geometry.describe())}
    else:
        file = read_geometry(shot.source, recipe.dim, recipe.cells)
        flow, notes = _steady_flow(file.geometry, recipe, reynolds)
        name = os.fsencode(shot.source.name).decode(errors="replace")
        described = {"geometry": name, "geometry_sha256": file.sha256}
    solved = {
        "reynolds": reynolds,
        "solver_steps": flow.steps,
        "residual": flow.residual,
        "drag_coefficient": flow.drag,
        "lift_coefficient": flow.lift,
    }
    write_patched(
        path,
        flow.sdf,
        flow.fields,
        levels=recipe.levels,
        domain=DOMAIN,
        number=shot.number,
        attributes=described | solved | notes,
        parameters={REYNOLDS: reynolds} if recipe.varies else None,
    )
    return notes


def _draw(shot: PlannedShot, recipe: Recipe, reynolds: float) -> tuple[Geometry, lbm.Flow, _Notes]:
    random = np.random.default_rng([recipe.seed, shot.number])
    for rejected in range(_DRAWS):
        geometry = random_obstacles(random, recipe.shapes, recipe.dim)
        try:
            flow, notes = _steady_flow(geometry, recipe, reynolds)
        except lbm.NoSteadyFlow as error:
            last = error
            continue
        return geometry, flow, notes | {"rejected_geometries": rejected}
    raise RunError(
        f"None of {_DRAWS} geometries for {shot.name} has a steady flow at Re {reynolds:g} "
        f"({last}). Lower --reynolds."
    )


def _steady_flow(geometry: Obstacles, recipe: Recipe, reynolds: float) -> tuple[lbm.Flow, _Notes]:
    is_held = False
    try:
        lbm.check_wake(geometry, reynolds)
    except lbm.NoSteadyFlow:
        if not recipe.is_standard:
            raise
        lbm.check_wake(geometry, reynolds, length=1)
        is_held = True
    return lbm.solve(geometry, recipe.cells, reynolds), {"held_by_outlet": int(is_held)}
