"""What a run's training shots were like, and whether a new case resembles them."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from functools import cached_property

import numpy as np
import torch
from scipy.optimize import minimize

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import Reference
from hpc_train.geometry.wall import Wall
from hpc_train.problems.mesh.encoding import Encoding
from hpc_train.problems.mesh.features import describe_shape
from hpc_train.problems.mesh.history import ShotHistory
from hpc_train.problems.mesh.predict.training_conditions import TrainingConditions
from hpc_train.problems.mesh.sizes import sizes_of
from hpc_train.problems.mesh.surface import Surface
from hpc_train.util.errors import InputError

# A new case easily exceeds the extremes of a small set, so the limits lie a little beyond them.
_RANGE_SLACK = 0.1  # Of the range in training.
_SIZE_SLACK = 0.03  # Of the size itself, since a coarser mesh of one shape has other sizes.
_LARGEST = 10  # A wall that is so many times too large would be split into too many faces.
_FAR_CODE = 5.0  # In standard deviations of the training shapes.
# How much of a shape the principal components may miss: as shares of the spread of the training
# shapes, and of their mean.
_UNEXPLAINED, _MESH_NOISE = 0.06, 0.003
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

    def warnings(self, shot: MeshShot) -> list[str]:
        """A sentence for each way in which the case lies outside the training data."""
        found = list(self._parameter_warnings(shot.scalars))
        return found + list(list(self._size_warnings(sizes_of(shot))) or self._shape_warnings(shot))

    def _parameter_warnings(self, values: Mapping[str, float]) -> Iterator[str]:
        for name, (low, high) in self.parameters.items():
            if name not in values:
                continue
            slack = _RANGE_SLACK * (high - low) + 1e-5 * abs(high) + 1e-12
            below = min(slack, 2 * _RANGE_SLACK * low) if low > 0 else slack
            if not low - below <= values[name] <= high + slack:
                yield f"{name} is {values[name]:.4g}, and in training it was {_span(low, high)}."

    def _size_warnings(self, sizes: Mapping[str, float]) -> Iterator[str]:
        def is_outside(name: str, size: float | None = None) -> bool:
            low, high = self.sizes[name]
            slack = _RANGE_SLACK * (high - low) + _SIZE_SLACK * (size or max(high, -low))
            return not low - slack <= sizes[name] <= high + slack

        what = "wall" if self.layout.has_wall else "domain"
        for axis in "xyz"[: self.layout.dim]:
            ends = (f"{axis}_low", f"{axis}_high")
            if any(is_outside(end, self.encoding.lengths.unit) for end in ends):
                begin, end = (_span(*self.sizes[own]) for own in ends)
                yield (
                    f"The {what} spans {axis} = {_span(*(sizes[own] for own in ends))}. In "
                    f"training it began at {begin} and ended at {end}."
                )
                return
        if not self.layout.has_wall:
            return
        if sizes["gap"] > self.sizes["gap"][1] + _SIZE_SLACK:
            yield "The wall has an opening that those in training lacked. Is a part missing?"
        area, volume = ("length", "area") if self.layout.dim == 2 else ("area", "volume")
        for name, words in (
            ("area", f"The wall's {area}"),
            ("force_area", f"The {area} of the faces that count in the forces"),
            ("volume", f"The {volume} within the wall"),
        ):
            if is_outside(name) and (name != "volume" or self.fluid_side):
                seen = _span(*self.sizes[name])
                yield f"{words} is {sizes[name]:.4g}, and in training it was {seen}."
                return

    def _shape_warnings(self, shot: MeshShot) -> Iterator[str]:
        if surface := self.encoding.lengths.surface(shot.wall):
            code, missed = self._compared(surface)
            if missed > 1 or (np.abs(code) > _FAR_CODE).any():
                yield "The shape is unlike those in training, or is placed differently."

    def best_shift(self, wall: Wall) -> Array:
        """The move that makes a wall most like those in training.

        A network learns where the walls were, such as with their quarter chord at the origin, and
        a hundredth of the chord away from there it is already much less exact.
        """
        lengths = self.encoding.lengths
        surface = lengths.surface(wall)
        assert surface is not None

        def distance(shift: Array) -> float:
            moved = replace(surface, sources=surface.sources + torch.from_numpy(shift))
            code, missed = self._compared(moved)
            return float(code @ code + (_FIT_WEIGHT * missed) ** 2)

        start = np.zeros(self.layout.dim)
        steps = {"initial_simplex": np.vstack([start, 0.03 * np.eye(len(start))])}
        return np.asarray(
            minimize(distance, start, method="Nelder-Mead", options=steps).x * lengths.unit
        )

    def _compared(self, surface: Surface) -> tuple[Array, float]:
        """The shape's principal components, and what they miss as a share of what they may."""
        shapes = self.encoding.shapes
        anchors = torch.tensor(shapes.anchors, dtype=torch.float64)
        change = describe_shape(surface, anchors).numpy() - shapes.mean
        components = np.reshape(shapes.components, (-1, len(change)))
        code, spreads = components @ change, 1 / np.linalg.norm(components, axis=1)
        missed = np.linalg.norm(change - (code * spreads**2) @ components)
        limit = _UNEXPLAINED * np.linalg.norm(spreads) + _MESH_NOISE * np.linalg.norm(shapes.mean)
        return code, float(missed / limit)


def _ranges(rows: list[dict[str, float]]) -> dict[str, tuple[float, float]]:
    """Of the names that all rows have."""
    columns = {name: [row[name] for row in rows if name in row] for name in rows[0]}
    return {name: (min(own), max(own)) for name, own in columns.items() if len(own) == len(rows)}


def _span(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys(f"{end:.4g}" for end in (low, high)))
