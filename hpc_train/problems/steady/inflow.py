"""Scaling by the inflow's speed: velocity grows with it, and pressure with its square."""

import math
from typing import Self

import torch
from torch import Tensor, nn

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.statistics import Statistics
from hpc_train.problems.fields import velocity_columns
from hpc_train.problems.steady.options import SteadyOptions
from hpc_train.util.quantities import component_axis

_PRESSURES = {"p", "pressure", "p_rgh"}
_SLOWEST = 1e-3  # Of the typical speed. It keeps a case at rest finite.
_DIRECTION_GAIN = 4.0


def fault_of_inflow(names: tuple[str, ...], layout: Layout) -> str | None:
    known = [name for name in layout.inputs if name != SDF]
    if absent := [name for name in names if name not in known]:
        return f"names {absent[0]}, which is not among the inputs"
    if held := [name for name in names if layout.offset(name)]:
        return f"names {held[0]}, which varies too little to scale by"
    is_out_of_order = len(set(names)) < len(names) or any(
        component_axis(name) not in (None, axis) for name, axis in zip(names, "xyz", strict=False)
    )
    if len(names) != 1 and (len(names) != layout.dim or is_out_of_order):
        return f"must name one speed, or a velocity's {layout.dim} components from x on"
    if not any(_powers(layout)):
        return "scales velocity and pressure, and neither is among the targets"
    return None


def _powers(layout: Layout) -> list[int]:
    velocity = [n for own in layout.quantities if own.name == "velocity" for n in own.columns]
    return [
        1
        if column in velocity
        else 2
        if name.lower() in _PRESSURES and name in layout.fields
        else 0
        for column, name in enumerate(layout.targets)
    ]


class Inflow(nn.Module):
    """The network still gets the speed, so it can learn what the Reynolds number changes."""

    powers: Tensor

    @classmethod
    def of(cls, layout: Layout, statistics: Statistics, options: SteadyOptions) -> Self | None:
        names = options.inflow
        return cls(names, layout, statistics) if names and names != ("none",) else None

    def __init__(self, names: tuple[str, ...], layout: Layout, statistics: Statistics) -> None:
        super().__init__()
        fields = [statistics.fields[name] for name in names]
        self._columns, self._dim = [layout.given.index(name) for name in names], layout.dim
        self._typical = math.hypot(*(own[part] for own in fields for part in ("mean", "std"))) or 1
        self._is_vector = len(names) > 1
        self._velocity = velocity_columns(layout.fields, layout.dim) if self._is_vector else None
        # A component that keeps its sign tells the speed, and the others can tell the direction.
        main = max(range(len(names)), key=lambda n: abs(fields[n]["mean"]))
        keeps_sign = fields[main]["low"] * fields[main]["high"] > 0
        self._sideways = [n for n in range(len(names)) if keeps_sign and n != main]
        # A pressure with an offset keeps its level, and only its variation is scaled.
        self._levels = [bool(layout.offset(name)) for name in layout.targets]
        powers = torch.tensor(_powers(layout)).float().view(-1, *[1] * layout.dim)
        self.register_buffer("powers", powers, persistent=False)

    def factors(self, given: Tensor) -> Tensor:
        """By how much each target is larger than at the typical speed."""
        ratio = self._speed(self._components(given))
        return ratio.view(-1, *[1] * (1 + self._dim)) ** self.powers

    def direction(self, given: Tensor) -> Tensor | None:
        """The unit vector on `(batch, axis)`, with x last. None if only a speed is given."""
        own = self._components(given)
        return (own / self._speed(own)).flip(1) if self._is_vector else None

    def inputs(self, scaled: Tensor, given: Tensor) -> Tensor:
        """The network's `scaled` inputs, with the direction in place of the sideways components."""
        own, channels = self._components(given), list(scaled.unbind(1))
        direction = _DIRECTION_GAIN * own / self._speed(own)
        for n in self._sideways:
            uniform = direction[:, n].view(-1, *[1] * self._dim)
            channels[self._columns[n]] = uniform.expand_as(channels[0])
        return torch.stack(channels, 1)

    def offset_and_unit(self, given: Tensor, offset: Tensor, unit: Tensor) -> tuple[Tensor, Tensor]:
        """Each sample's scaling of the outputs. An output of 0 is the undisturbed stream."""
        factors = self.factors(given)
        offsets = [
            own.expand_as(factor) if is_level else own * factor
            for own, factor, is_level in zip(offset, factors.unbind(1), self._levels, strict=True)
        ]
        stream = self._components(given) * self._typical
        for n, column in enumerate(reversed(self._velocity or ())):
            offsets[column] = stream[:, n].view_as(offsets[column])
        return torch.stack(offsets, 1), unit * factors

    def _components(self, given: Tensor) -> Tensor:
        means = [given[:, column].flatten(1).mean(1) for column in self._columns]
        return torch.stack(means, 1) / self._typical

    @staticmethod
    def _speed(components: Tensor) -> Tensor:
        return ((components * components).sum(1, keepdim=True) + _SLOWEST**2).sqrt()
