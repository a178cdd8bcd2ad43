"""Generating steady flows, and the file of each."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.reader import read_shot
from hpc_train.datasets.writer import write_patched
from hpc_train.generation.shot_plan import REYNOLDS, Attributes, Notes, PlannedShot, Recipe
from hpc_train.geometry.domain import DOMAIN, Obstacles
from hpc_train.geometry.random_shapes import random_obstacles
from hpc_train.geometry.shapes import Geometry
from hpc_train.solvers import lbm
from hpc_train.util.errors import InputError


@dataclass(frozen=True)
class SteadyFlows:
    """Makes and checks the shots of a steady set."""

    recipe: Recipe

    wanted = "steady flow"
    remedy = "Lower --reynolds"

    def describe(self, count: int) -> str:
        return f"{count} flows"

    def draw(self, random: np.random.Generator) -> Geometry:
        return random_obstacles(random, self.recipe.shapes, self.recipe.dim)

    def is_intact(self, path: Path) -> bool:
        recipe, fields = self.recipe, lbm.field_names(self.recipe.dim)
        layout = Layout((SDF,), fields, recipe.grid, recipe.levels, patched=True, masked=True)
        try:
            read_shot(path, layout)
        except InputError:
            return False
        return True

    def write(
        self, path: Path, shot: PlannedShot, geometry: Obstacles, about: Attributes, notes: Notes
    ) -> Notes:
        recipe, reynolds = self.recipe, self.recipe.reynolds_of(shot.number)
        notes = {"held_by_outlet": int(self._is_held_by_outlet(geometry, reynolds))} | notes
        flow = lbm.solve(geometry, recipe.cells, reynolds)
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
            attributes={**about, **solved, **notes},
            parameters={REYNOLDS: reynolds} if recipe.varies else None,
        )
        return notes

    def _is_held_by_outlet(self, geometry: Obstacles, reynolds: float) -> bool:
        """Raises NoSteadyFlow for a wake that sheds, unless this set keeps those that are held."""
        try:
            lbm.check_wake(geometry, reynolds)
        except lbm.NoSteadyFlow:
            if not self.recipe.is_standard:
                raise
            lbm.check_wake(geometry, reynolds, length=1)
            return True
        return False
