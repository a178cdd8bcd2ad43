"""What a run's training shots were like."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property

import numpy as np
import torch
from scipy.optimize import minimize

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.body_measures import ANGLE
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import Reference
from hpc_train.geometry.wall import Wall
from hpc_train.problems.mesh.encoding import Encoding
from hpc_train.problems.mesh.familiarity import Familiarity
from hpc_train.problems.mesh.history import ShotHistory
from hpc_train.problems.mesh.predict.training_conditions import TrainingConditions
from hpc_train.problems.mesh.sizes import sizes_of
from hpc_train.problems.mesh.tensor_shot import TensorShot
from hpc_train.util.errors import InputError

_LARGEST = 10  # A wall that is so many times too large would be split into too many faces.
_FIT_WEIGHT = 25  # In placing a shape, to be of the same family counts more than to be typical.
_ROUNDING = 0.005  # A table may have only three digits.


def _speed(stated: Mapping[str, float]) -> float:
    return math.hypot(stated["inflow_x"], stated["inflow_y"], stated.get("inflow_z", 0))


# What an input such as a Reynolds number may be proportional to, among the values that cases state.
_RELATIONS: dict[str, Callable[[Mapping[str, float]], float]] = {
    "inflow and viscosity": lambda stated: _speed(stated) / stated["nu"],
    "viscosity": lambda stated: stated["nu"],
    "inflow": _speed,
}


class TrainingRange:
    def __init__(self, encoding: Encoding, history: ShotHistory) -> None:
        self.encoding, self.layout = encoding, encoding.layout
        self.import_options = history.import_options
        self._shots = [own for key, own in history.summaries.items() if key.startswith("train/")]
        names = self.layout.inputs.scalars
        self.conditions = TrainingConditions(names, self._shots)
        self._parameters = [
            own.stated | dict(zip(names, own.parameters, strict=True)) for own in self._shots
        ]
        self.parameters = _ranges(self._parameters)
        # The inputs that never varied. A case that does not state one gets this value.
        spans = {name: self.parameters[name] for name in names}
        self.constants = {name: low for name, (low, high) in spans.items() if low == high}
        self.sizes = _ranges([own.sizes for own in self._shots])

    @cached_property
    def reference(self) -> Reference:
        """The values that all training shots share, as far as they give right coefficients."""
        shared = {}
        for name in (own.name for own in fields(Reference)):
            values = [getattr(own.reference, name) for own in self._shots]
            if all(own is not None for own in values) and np.allclose(
                values, values[0], 1e-6, 1e-12
            ):
                shared[name] = values[0]
        for name, needed in (
            ("speed", {"density", "pressure"}),
            ("area", {"drag_direction", "lift_direction"}),
            ("length", {"centre", "pitch_axis"}),
        ):
            if not needed <= shared.keys():
                shared.pop(name, None)
        return Reference(**shared)

    @cached_property
    def density(self) -> float | None:
        """The density that the predicted pressure is for, if the training shots state one."""
        values = {own.reference.density if own.reference.speed else None for own in self._shots}
        return values.pop() if len(values) == 1 else None

    @property
    def fluid_side(self) -> int:
        """1 if the fluid was always outside the wall, -1 if always inside, and otherwise 0."""
        low, high = self.sizes.get("volume", (0, 0))
        least = 1e-6 * self.encoding.lengths.unit**self.layout.dim
        return (low > least) - (high < -least)

    @property
    def counts_all_faces(self) -> bool:
        """Whether the forces in training were those on the whole wall."""
        return self.sizes.get("area") == self.sizes.get("force_area")

    def usual_box(self) -> tuple[list[float], list[float]]:
        """The median middle and the median sides of the boxes round the training walls."""
        axes = "xyz"[: self.layout.dim]
        low, high = (
            np.array([[own.sizes[f"{axis}_{end}"] for axis in axes] for own in self._shots])
            for end in ("low", "high")
        )
        return np.median((low + high) / 2, 0).tolist(), np.median(high - low, 0).tolist()

    def implied(self, name: str, stated: Mapping[str, float]) -> tuple[float, str] | None:
        """The value of an input that follows from what a case states, and what it follows from.

        It does if the two were proportional in all training shots, and took several values there.
        """
        values = np.array([own[name] for own in self._parameters])
        if len(set(values)) < 3 or np.ptp(values) < 10 * _ROUNDING * np.abs(values).max():
            return None
        for cause, relation in _RELATIONS.items():
            try:
                ratios = [own[name] / relation(own) for own in self._parameters]
                if np.ptp(ratios) < 2 * _ROUNDING * abs(ratio := float(np.median(ratios))):
                    return ratio * relation(stated), cause
            except (KeyError, ZeroDivisionError):
                continue
        return None

    def agree(self, name: str, first: float, second: float) -> bool:
        """Whether two values of a parameter differ by no more than rounding."""
        low, high = self.parameters.get(name, (0, 0))
        near_zero = 1e-4 * (high - low) if low <= 0 <= high else 0
        return math.isclose(first, second, rel_tol=2 * _ROUNDING, abs_tol=near_zero + 1e-300)

    def require_similar_size(self, shot: MeshShot, source: object) -> None:
        sizes, axes = sizes_of(shot), "xyz"[: shot.dim]
        own = max(sizes[f"{axis}_high"] - sizes[f"{axis}_low"] for axis in axes)
        largest = max(self.sizes[f"{a}_high"][1] - self.sizes[f"{a}_low"][0] for a in axes)
        if len(shot.wall) and own > _LARGEST * largest:
            raise InputError(
                f"{source}: its wall is {own:.4g} long, and those in training at most "
                f"{largest:.4g}. Scale it to the unit of the training cases."
            )

    def familiarity(self, angles: Sequence[float] = ()) -> Familiarity:
        """`angles` are those of the training bodies, for a run whose summaries lack them."""
        if all(ANGLE in own.body for own in self._shots):
            angles = [own.body[ANGLE] for own in self._shots]
        parameters = {name: [own[name] for own in self._parameters] for name in self.parameters}
        sizes = {name: [own.sizes[name] for own in self._shots] for name in self.sizes}
        return Familiarity(self.encoding, parameters, sizes, angles, bool(self.fluid_side))

    def warnings(self, shot: MeshShot) -> list[str]:
        """A sentence for each way in which the case lies outside the training data."""
        return self.familiarity().of(TensorShot.of(shot, self.layout), shot.scalars)[1]

    def best_shift(self, wall: Wall) -> Array:
        """The move that makes a wall most like those in training.

        A network learns where the walls were, such as with their quarter chord at the origin, and
        a hundredth of the chord away from there it is already much less exact.
        """
        lengths, familiarity = self.encoding.lengths, self.familiarity()
        surface = lengths.surface(wall)
        assert surface is not None

        def distance(shift: Array) -> float:
            moved = replace(surface, sources=surface.sources + torch.from_numpy(shift))
            code, missed = familiarity.compared(moved)
            return float(code @ code + (_FIT_WEIGHT * missed) ** 2)

        start = np.zeros(self.layout.dim)
        steps = {"initial_simplex": np.vstack([start, 0.03 * np.eye(len(start))])}
        return np.asarray(
            minimize(distance, start, method="Nelder-Mead", options=steps).x * lengths.unit
        )


def _ranges(rows: list[dict[str, float]]) -> dict[str, tuple[float, float]]:
    """Of the names that all rows have."""
    columns = {name: [row[name] for row in rows if name in row] for name in rows[0]}
    return {name: (min(own), max(own)) for name, own in columns.items() if len(own) == len(rows)}
