"""Measures of a prediction beside `rel_l2`. Each is NaN for a sample to which it does not apply."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from hpc_train.data.layout import SDF, Layout
from hpc_train.errors import InputError, suggest
from hpc_train.flow import physics
from hpc_train.flow.fields import pressure_column, velocity_columns

NAMES = (
    "near_wall_error",
    "wake_error",
    "max_error",
    "vrmse",
    "divergence",
    "seam_jump",
    "drag_error",
    "lift_error",
)
_NEAR_CELLS = 3
_WAKE_SPEED = 0.8  # Of the mean speed along the stream.

Measure = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


class Metrics:
    """`wanted` may say `all`: those that the fields allow."""

    def __init__(
        self, wanted: Sequence[str], layout: Layout, spacing: physics.Spacing, cell: float
    ) -> None:
        self._layout, self._spacing, self._cell = layout, spacing, cell
        self._velocity = velocity_columns(layout.targets, layout.dim) or []
        self._pressure = pressure_column(layout.targets)
        walls = {"an SDF": layout.masked}
        velocity = {"the whole velocity among the targets": bool(self._velocity)}
        forces = walls | {"p among the targets": self._pressure is not None}
        known: dict[str, tuple[Measure, dict[str, bool]]] = {
            "near_wall_error": (self._near_wall, walls),
            "wake_error": (self._wake, walls | velocity),
            "max_error": (_max_error, {}),
            "vrmse": (_vrmse, {}),
            "divergence": (self._divergence, velocity),
            "seam_jump": (self._seams, {"more than one level": layout.levels > 1}),
            "drag_error": (lambda *fields: self._force_errors(*fields)[:, -1], forces),
            "lift_error": (lambda *fields: self._force_errors(*fields)[:, -2], forces),
        }
        for name in wanted:
            if name not in (*NAMES, "all"):
                raise InputError(
                    f"metrics: unknown '{name}'; they are {', '.join(known)}.{suggest(name, known)}"
                )
            for need, met in known[name][1].items() if name in known else ():
                if not met:
                    raise InputError(f"metrics: {name} needs {need}.")
        self.measures = {
            name: measure
            for name, (measure, needs) in known.items()
            if name in wanted or ("all" in wanted and all(needs.values()))
        }

    def __call__(
        self, flow: Tensor, truth: Tensor, fluid: Tensor, given: Tensor
    ) -> dict[str, Tensor]:
        """`truth` is 0 in solids."""
        flow = flow * fluid
        return {name: f(flow, truth, fluid, given) for name, f in self.measures.items()}

    def _near_wall(self, flow: Tensor, truth: Tensor, fluid: Tensor, given: Tensor) -> Tensor:
        distance = given.narrow(1, self._layout.given.index(SDF), 1)
        return _relative(flow - truth, truth, fluid * (distance <= _NEAR_CELLS * self._cell))

    def _wake(self, flow: Tensor, truth: Tensor, fluid: Tensor, given: Tensor) -> Tensor:
        """The slow cells that lie downstream of the solids' centre."""
        cells = tuple(range(2, flow.dim()))
        velocity = truth[:, self._velocity]
        stream = velocity.sum(cells, keepdim=True) / fluid.sum(cells, keepdim=True)
        slow = (velocity * stream).sum(1, True) < _WAKE_SPEED * stream.square().sum(1, True)
        axes = (
            h * torch.arange(n).to(flow) for h, n in zip(self._spacing, flow.shape[2:], strict=True)
        )
        along = (torch.stack(torch.meshgrid(*axes, indexing="ij")) * stream).sum(1, True)
        centre = (along * (1 - fluid)).sum(cells, True) / (1 - fluid).sum(cells, True)
        return _relative(flow - truth, truth, fluid * (slow & (along > centre)))

    def _divergence(self, flow: Tensor, truth: Tensor, fluid: Tensor, given: Tensor) -> Tensor:
        """Relative to the true velocity's gradient."""
        residual = physics.divergence(flow[:, self._velocity], self._spacing)
        scale = physics.gradient(truth[:, self._velocity], self._spacing)
        return _relative(residual, scale, physics.clear_of_walls(fluid, residual))

    def _seams(self, flow: Tensor, truth: Tensor, fluid: Tensor, given: Tensor) -> Tensor:
        """The RMS step of the error from one patch to the next, over the truth's RMS."""
        error, jumps, both = flow - truth, [], []
        for axis, patch in enumerate(self._layout.level_grid(0), 2):
            after = torch.arange(patch, flow.shape[axis], patch, device=flow.device)
            jump = error.index_select(axis, after) - error.index_select(axis, after - 1)
            jumps.append(jump.flatten(2))
            wet = fluid.index_select(axis, after) * fluid.index_select(axis, after - 1)
            both.append(wet.flatten(2))
        return physics.rms(torch.cat(jumps, 2), torch.cat(both, 2)) / physics.rms(truth, fluid)

    def _force_errors(self, flow: Tensor, truth: Tensor, fluid: Tensor, given: Tensor) -> Tensor:
        """Of each component of the pressure's force on the solids, over the true force's size."""
        assert self._pressure is not None

        def force(fields: Tensor) -> Tensor:
            pressure, solid, parts = fields.narrow(1, self._pressure or 0, 1), 1 - fluid, []
            for axis, step in enumerate(self._spacing, 2):
                length = flow.shape[axis] - 1
                pushes = pressure.narrow(axis, 0, length) * solid.narrow(axis, 1, length)
                resists = pressure.narrow(axis, 1, length) * solid.narrow(axis, 0, length)
                parts.append((pushes - resists).flatten(1).sum(1) / step)
            return torch.stack(parts, 1)

        size = force(truth).norm(dim=1, keepdim=True)
        return torch.where(size > 0, (force(flow) - force(truth)).abs() / size, torch.nan)


def _relative(error: Tensor, reference: Tensor, where: Tensor) -> Tensor:
    size = (reference.square() * where).flatten(1).sum(1)
    squares = (error.square() * where).flatten(1).sum(1)
    return torch.where(size > 0, squares / size, torch.nan).sqrt()


def _max_error(flow: Tensor, truth: Tensor, fluid: Tensor, given: Tensor) -> Tensor:
    """Over the largest true value."""
    return (flow - truth).abs().flatten(1).amax(1) / truth.abs().flatten(1).amax(1)


def _vrmse(flow: Tensor, truth: Tensor, fluid: Tensor, given: Tensor) -> Tensor:
    """The mean over the targets of the RMS error over the truth's standard deviation."""
    cells = tuple(range(2, flow.dim()))
    mean = truth.sum(cells, True) / fluid.sum(cells, True)
    variance = ((truth - mean).square() * fluid).sum(cells)
    ratio = (flow - truth).square().sum(cells) / variance
    return torch.where(variance > 0, ratio, torch.nan).sqrt().nanmean(1)
