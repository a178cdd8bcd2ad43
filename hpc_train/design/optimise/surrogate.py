"""A run's loads as a function of the design variables, at each condition."""

import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from hpc_train.design.optimise.conditions import DesignPoint
from hpc_train.design.optimise.deformation import Deformation
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import WALL_PRESSURE
from hpc_train.geometry.shape_files import ShapeFile
from hpc_train.problems.predictor import Predictor
from hpc_train.runfiles.optimisation import Numbers
from hpc_train.util.errors import InputError

UNFAMILIARITY = "unfamiliarity"


@dataclass(frozen=True)
class ShapeSurrogate:
    predictor: Predictor
    shape: ShapeFile
    deformation: Deformation
    points: Sequence[DesignPoint]
    shifts: Array  # See `Shape.shifts`.

    def corners(self, nodes: Tensor, number: int) -> Tensor:
        """On (face, corner, axis), in the run's coordinates at one condition."""
        placement = self.points[number].placement
        offset = torch.from_numpy(placement.offset + self.shifts[number])
        return (nodes @ torch.from_numpy(placement.matrix).T + offset)[self.shape.faces]

    def _predict(self, design: Tensor, number: int) -> dict[str, Tensor]:
        placement = self.points[number].placement
        start = self.corners(torch.from_numpy(self.shape.nodes), number)
        faces = self.corners(self.deformation(design), number)
        return self.predictor.loads_of_shape(faces, placement.values, placement.reference, start)

    @torch.no_grad()
    def loads(self, design: Array) -> list[Numbers]:
        """All that is one number, for each condition."""
        found = (self._predict(torch.tensor(design), n) for n in range(len(self.points)))
        return [{name: float(own) for name, own in one.items() if not own.ndim} for one in found]

    def warnings(self, design: Sequence[float], number: int) -> list[str]:
        """Those that `predict` gives at one condition."""
        faces = self.corners(torch.from_numpy(self.deformation.nodes(design)), number).numpy()
        values = self.points[number].placement.values
        inputs = {name: own for name, own in values.items() if name in self.predictor.inputs}
        with warnings.catch_warnings(record=True) as caught, suppress(InputError):
            warnings.simplefilter("always")
            self.predictor({"faces": faces, **inputs})
        return [str(own.message) for own in caught if own.category is UserWarning]

    def linearised(self, design: Tensor, names: Collection[str]) -> dict[str, Tensor]:
        """The loads on (condition), with their exact gradients by `design`.

        Only the gradients are kept of each condition, so that memory does not grow with them.
        """
        columns: dict[str, list[Tensor]] = {name: [] for name in names}
        for number in range(len(self.points)):
            found = self._predict(design, number)
            for name, column in columns.items():
                value = found[name].detach()
                if found[name].requires_grad:
                    (slope,) = torch.autograd.grad(found[name], design, retain_graph=True)
                    value = value + slope @ (design - design.detach())
                column.append(value)
        return {name: torch.stack(column) for name, column in columns.items()}

    @torch.no_grad()
    def pressures(self, design: Array) -> tuple[str, Array]:
        """The name of the wall pressure, or none, and its values on (condition, face)."""
        name, rows = "", []
        for number in range(len(self.points)):
            found = self._predict(torch.tensor(design), number)
            if name := next((own for own in ("Cp", WALL_PRESSURE) if own in found), ""):
                centres = self.corners(self.deformation(torch.tensor(design)), number).mean(1)
                nearest = KDTree(found["face_centres"].numpy()).query(centres.numpy())[1]
                rows.append(found[name].numpy()[nearest])
        return name, np.array(rows)
