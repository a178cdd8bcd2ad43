"""Measures of a prediction beside `rel_l2`. Each is NaN for a sample to which it does not apply."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.problems.fields import pressure_column, velocity_columns
from hpc_train.problems.steady import physics
from hpc_train.problems.steady.scores import Comparison, ErrorNorm
from hpc_train.util.errors import InputError, suggest

_WALLS, _LEVELS = "an SDF", "more than one level"
_VELOCITY, _PRESSURE = "the whole velocity among the targets", "p among the targets"
_FIELDS = "a field among the targets"
# What each metric needs of the data. The method of `_Measures` with its name computes it.
_NEEDS = {
    "near_wall_error": [_WALLS, _FIELDS],
    "wake_error": [_WALLS, _VELOCITY],
    "max_error": [_FIELDS],
    "vrmse": [_FIELDS],
    "divergence": [_VELOCITY],
    "seam_jump": [_LEVELS, _FIELDS],
    "drag_error": [_WALLS, _PRESSURE],
    "lift_error": [_WALLS, _PRESSURE],
}
NAMES = tuple(_NEEDS)
_NEAR_CELLS = 3
_WAKE_SPEED = 0.8  # A wake is slower than this share of the mean speed along the stream.


class Metrics:
    """Computes the `wanted` metrics, where `all` stands for each one that the data allow.

    With a `norm`, a measure is the mean over the quantities that are not at rest, and a scalar
    counts from its true mean. Without one, it is of all targets together.
    """

    def __init__(
        self,
        wanted: Sequence[str],
        layout: Layout,
        spacing: physics.Spacing,
        cell: float,
        norm: ErrorNorm | None = None,
    ) -> None:
        self._layout, self._spacing, self._cell, self._norm = layout, spacing, cell, norm
        velocity = velocity_columns(layout.fields, layout.dim)
        pressure = pressure_column(layout.fields)
        has = {
            _FIELDS: bool(layout.fields),
            _WALLS: layout.masked,
            _VELOCITY: velocity is not None,
            _PRESSURE: pressure is not None,
            _LEVELS: layout.levels > 1,
        }
        for name in wanted:
            if name not in (*NAMES, "all"):
                raise InputError(
                    f"metrics: unknown '{name}'; they are {', '.join(NAMES)}.{suggest(name, NAMES)}"
                )
            if unmet := [need for need in _NEEDS.get(name, ()) if not has[need]]:
                raise InputError(f"metrics: {name} needs {unmet[0]}.")
        columns = list(range(len(layout.fields)))
        by_quantity = (
            [list(q.columns) for q in norm.quantities if q.is_field] if norm else [columns]
        )
        other_groups = {
            "vrmse": [[column] for column in columns],
            "divergence": [velocity or []],
            "drag_error": [[pressure or 0]],
            "lift_error": [[pressure or 0]],
        }
        # By metric: the groups of targets that it is taken of, and then averaged over.
        self.measures = {
            name: other_groups.get(name, by_quantity)
            for name, needs in _NEEDS.items()
            if name in wanted or ("all" in wanted and all(has[need] for need in needs))
        }

    def __call__(
        self, flow: Tensor, truth: Tensor, fluid: Tensor, given: Tensor
    ) -> dict[str, Tensor]:
        """`truth` is 0 in solids."""
        if not self.measures:
            return {}
        if self._norm:
            compared = Comparison(flow, truth, fluid, self._norm)
            flow, truth, moving = compared.centred(flow), compared.centred(truth), compared.moving()
        else:
            flow, moving = flow * fluid, flow.new_ones(flow.shape[:2], dtype=torch.bool)
        measures = _Measures(flow, truth, fluid, given, self._layout, self._spacing, self._cell)
        found = {}
        for name, groups in self.measures.items():
            values = torch.stack([getattr(measures, name)(columns) for columns in groups], 1)
            is_moving = moving[:, [columns[0] for columns in groups]]
            found[name] = values.where(is_moving, torch.nan).nanmean(1)
        return found


@dataclass(frozen=True)
class _Measures:
    """The metrics of one batch. Each is of the targets in `columns`, and has a value per sample."""

    flow: Tensor
    truth: Tensor
    fluid: Tensor
    given: Tensor
    layout: Layout
    spacing: physics.Spacing
    cell: float

    def near_wall_error(self, columns: list[int]) -> Tensor:
        distance = self.given.narrow(1, self.layout.given.index(SDF), 1)
        near = self.fluid * (distance <= _NEAR_CELLS * self.cell)
        return _relative(self._error(columns), self.truth[:, columns], near)

    def wake_error(self, columns: list[int]) -> Tensor:
        """The relative error in the slow cells downstream of the solids' centre."""
        truth, fluid, cells = self.truth, self.fluid, tuple(range(2, self.flow.dim()))
        velocity = truth[:, velocity_columns(self.layout.fields, self.layout.dim)]
        stream = velocity.sum(cells, keepdim=True) / fluid.sum(cells, keepdim=True)
        slow = (velocity * stream).sum(1, True) < _WAKE_SPEED * stream.square().sum(1, True)
        sides = zip(self.spacing, truth.shape[2:], strict=True)
        axes = (step * torch.arange(count).to(self.flow) for step, count in sides)
        places = torch.stack(torch.meshgrid(*axes, indexing="ij"))
        along = (self._around_solids(places) * stream).sum(1, True)
        centre = (along * (1 - fluid)).sum(cells, True) / (1 - fluid).sum(cells, True)
        return _relative(self._error(columns), truth[:, columns], fluid * (slow & (along > centre)))

    def _around_solids(self, places: Tensor) -> Tensor:
        """The cells' positions. On a periodic axis, they lie within half a period of the solids."""
        if not self.layout.periodic:
            return places
        solid, found = 1 - self.fluid, list(places)
        cells = tuple(range(2, solid.dim()))
        for axis, wraps in enumerate(self.layout.periodic):
            if wraps:
                period = self.spacing[axis] * self.layout.grid[axis]
                angle = 2 * torch.pi / period * places[axis]
                sine, cosine = (
                    (own * solid).sum(cells, True) for own in (angle.sin(), angle.cos())
                )
                turns = (angle - torch.atan2(sine, cosine)) / (2 * torch.pi)
                found[axis] = period * (turns - turns.round())
        return torch.cat([own.expand_as(solid) for own in found], 1)

    def max_error(self, columns: list[int]) -> Tensor:
        """The largest error over the largest true value."""
        largest = self.truth[:, columns].abs().flatten(1).amax(1)
        return self._error(columns).abs().flatten(1).amax(1) / largest

    def vrmse(self, columns: list[int]) -> Tensor:
        """One target's RMS error over the truth's standard deviation."""
        truth, cells = self.truth[:, columns], tuple(range(2, self.flow.dim()))
        mean = truth.sum(cells, True) / self.fluid.sum(cells, True)
        variance = ((truth - mean).square() * self.fluid).sum(cells)
        ratio = self._error(columns).square().sum(cells) / variance
        return torch.where(variance > 0, ratio, torch.nan).sqrt()[:, 0]

    def divergence(self, columns: list[int]) -> Tensor:
        """Relative to the true velocity's gradient."""
        periodic = self.layout.periodic
        residual = physics.divergence(self.flow[:, columns], self.spacing, periodic)
        scale = physics.gradient(self.truth[:, columns], self.spacing, periodic)
        return _relative(residual, scale, physics.clear_of_walls(self.fluid, periodic))

    def seam_jump(self, columns: list[int]) -> Tensor:
        """The RMS step of the error from one patch to the next, over the truth's RMS."""
        error, fluid, jumps, both = self._error(columns), self.fluid, [], []
        for axis, patch in enumerate(self.layout.level_grid(0), 2):
            wraps = self.layout.periodic and self.layout.periodic[axis - 2]
            after = torch.arange(
                0 if wraps else patch, error.shape[axis], patch, device=error.device
            )
            before = (after - 1) % error.shape[axis]
            jump = error.index_select(axis, after) - error.index_select(axis, before)
            jumps.append(jump.flatten(2))
            in_fluid = fluid.index_select(axis, after) * fluid.index_select(axis, before)
            both.append(in_fluid.flatten(2))
        size = physics.rms(self.truth[:, columns], fluid)
        return physics.rms(torch.cat(jumps, 2), torch.cat(both, 2)) / size

    def drag_error(self, columns: list[int]) -> Tensor:
        return self._force_errors(columns)[:, -1]

    def lift_error(self, columns: list[int]) -> Tensor:
        return self._force_errors(columns)[:, -2]

    def _force_errors(self, columns: list[int]) -> Tensor:
        """By axis: the error of the pressure force on the solids, over the true force."""
        predicted, true = (self._force(fields[:, columns]) for fields in (self.flow, self.truth))
        size = true.norm(dim=1, keepdim=True)
        return torch.where(size > 0, (predicted - true).abs() / size, torch.nan)

    def _force(self, pressure: Tensor) -> Tensor:
        """The pressure's force on the solids along each axis. Friction is left out."""
        periodic, parts = self.layout.periodic, []
        for axis, step in enumerate(self.spacing, 2):
            p, solid = (
                physics.past_the_seam(f, axis, periodic, 1) for f in (pressure, 1 - self.fluid)
            )
            length = p.shape[axis] - 1
            pushes = p.narrow(axis, 0, length) * solid.narrow(axis, 1, length)
            resists = p.narrow(axis, 1, length) * solid.narrow(axis, 0, length)
            parts.append((pushes - resists).flatten(1).sum(1) / step)
        return torch.stack(parts, 1)

    def _error(self, columns: list[int]) -> Tensor:
        return self.flow[:, columns] - self.truth[:, columns]


def _relative(error: Tensor, reference: Tensor, where: Tensor) -> Tensor:
    size = (reference.square() * where).flatten(1).sum(1)
    squares = (error.square() * where).flatten(1).sum(1)
    return torch.where(size > 0, squares / size, torch.nan).sqrt()
