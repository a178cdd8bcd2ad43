"""Generating trajectories of vortex shedding: their recipe, and the file of each."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpc_train.datasets.layout import SDF
from hpc_train.datasets.trajectories.writer import new_trajectory
from hpc_train.generation.shot_plan import REYNOLDS, Attributes, Notes, PlannedShot, Recipe
from hpc_train.geometry.bluff_bodies import BLUFF_KINDS, random_body
from hpc_train.geometry.domain import Obstacles
from hpc_train.geometry.shapes import Geometry
from hpc_train.solvers import lbm
from hpc_train.solvers.lbm import shedding
from hpc_train.util.errors import InputError

_FRAMES = (2, 1_000_000)


@dataclass(frozen=True, kw_only=True)
class TrajectoryRecipe(Recipe):
    """Here `cells` is the grid's width, and `reynolds` refers to each body's frontal size."""

    frames: int
    time_step: float

    @property
    def grid(self) -> tuple[int, ...]:
        return self.cells, shedding.LENGTH * self.cells

    def check(self) -> None:
        if self.dim != 2:
            raise InputError(
                "--frames simulates 2-D flows only, since a 3-D wake that sheds needs too fine a "
                "grid for one core. Leave out --dim 3, or import another solver's trajectories."
            )
        if not _FRAMES[0] <= self.frames <= _FRAMES[1]:
            raise InputError(f"--frames is {self.frames}; use {_FRAMES[0]} to {_FRAMES[1]:,}.")
        try:
            for reynolds in self.limits:
                shedding.check_settings(self.cells, reynolds, self.time_step)
        except ValueError as error:
            raise InputError(
                f"patch {self.patch}, levels {self.levels}, reynolds {self.reynolds_text}, "
                f"time_step {self.time_step:g}: {error}"
            ) from None
        self.check_shapes(BLUFF_KINDS)

    def training_options(self) -> dict[str, Any]:
        return super().training_options() | {"periodic": ["y"]}

    def record(self) -> dict[str, Any]:
        return super().record() | {"frames": self.frames, "time_step": self.time_step}


@dataclass(frozen=True)
class Trajectories:
    """Makes and checks the shots of a time-accurate set."""

    recipe: TrajectoryRecipe

    wanted = "vortex shedding"
    remedy = "Raise --reynolds"

    def describe(self, count: int) -> str:
        return f"{count} trajectories of {self.recipe.frames} frames"

    def draw(self, random: np.random.Generator) -> Geometry:
        return random_body(random, self.recipe.shapes)

    def is_intact(self, path: Path) -> bool:
        shape = (self.recipe.frames, *self.recipe.grid)
        try:
            with h5py.File(path, "r", locking=False) as file:
                fields = [file[name] for name in lbm.field_names(2)]
                return file[SDF].shape == shape[1:] and all(
                    field.shape == shape and all(np.isfinite(frame).all() for frame in field)
                    for field in fields
                )
        except (OSError, KeyError):
            return False

    def write(
        self, path: Path, shot: PlannedShot, geometry: Obstacles, about: Attributes, notes: Notes
    ) -> Notes:
        recipe, reynolds = self.recipe, self.recipe.reynolds_of(shot.number)
        flow = shedding.Shedding(geometry, recipe.cells, reynolds, recipe.time_step)
        notes = {"irregular": int(not flow.is_regular)} | notes
        solved: Attributes = {
            "reynolds": reynolds,
            "reference_length": flow.size,
            "reference_speed": 1.0,
            "start_up_time": flow.start_up,
            "solved_cells": flow.solved_cells,
        }
        constants = {SDF: flow.sdf}
        if recipe.varies:
            constants[REYNOLDS] = np.array(reynolds, np.float32)
        coordinates = {"y": flow.y, "x": flow.x}
        with new_trajectory(path, coordinates, constants, {**about, **solved, **notes}) as writer:
            for index, frame in enumerate(flow.frames(recipe.frames)):
                writer.add(index * recipe.time_step, frame)
            writer.file.setncattr("strouhal", flow.strouhal())
        return notes
