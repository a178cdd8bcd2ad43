"""Measures of a prediction beside `rel_l2`. Each is NaN for a sample to which it does not apply."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.problems.steady import physics
from hpc_train.problems.steady.fields import pressure_column, velocity_columns
from hpc_train.problems.steady.scores import Comparison, Yardstick
from hpc_train.util.errors import InputError, suggest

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
_WAKE_SPEED = 0.8  # A wake is slower than this share of the mean speed along the stream.

Columns = list[int]
Measure = Callable[[Tensor, Tensor, Tensor, Tensor, Columns], Tensor]


class Metrics:
    """`wanted` may say `all`: those that the fields allow.

    With a `yardstick`, a measure is the mean over the quantities that are not at rest, and a scalar
    counts from its true mean. Without one, it is of all targets together.
    """

    def __init__(
        self,
        wanted: Sequence[str],
        layout: Layout,
        spacing: physics.Spacing,
        cell: float,
        yardstick: Yardstick | None = None,
    ) -> None:
        self._layout, self._spacing, self._cell, self._yardstick = layout, spacing, cell, yardstick
        self._velocity = velocity_columns(layout.targets, layout.dim) or []
        pressure = pressure_column(layout.targets)
        walls = {"an SDF": layout.masked}
        velocity = {"the whole velocity among the targets": bool(self._velocity)}
        forces = walls | {"p among the targets": pressure is not None}
        columns = list(range(len(layout.targets)))
        each = [list(q.columns) for q in yardstick.quantities] if yardstick else [columns]
        # A measure, the groups of targets that it is taken of, and what it needs.
        known: dict[str, tuple[Measure, list[Columns], dict[str, bool]]] = {
            "near_wall_error": (self._near_wall, each, walls),
            "wake_error": (self._wake, each, walls | velocity),
            "max_error": (_max_error, each, {}),
            "vrmse": (_vrmse, [[column] for column in columns], {}),
            "divergence": (self._divergence, [self._velocity], velocity),
            "seam_jump": (self._seams, each, {"more than one level": layout.levels > 1}),
            "drag_error": (partial(self._force_error, -1), [[pressure or 0]], forces),
            "lift_error": (partial(self._force_error, -2), [[pressure or 0]], forces),
        }
        for name in wanted:
            if name not in (*NAMES, "all"):
                raise InputError(
                    f"metrics: unknown '{name}'; they are {', '.join(known)}.{suggest(name, known)}"
                )
            needs = known[name][2] if name in known else {}
            if unmet := [need for need, is_met in needs.items() if not is_met]:
                raise InputError(f"metrics: {name} needs {unmet[0]}.")
        self.measures = {
            name: (measure, groups)
            for name, (measure, groups, needs) in known.items()
            if name in wanted or ("all" in wanted and all(needs.values()))
        }

    def __call__(
        self, flow: Tensor, truth: Tensor, fluid: Tensor, given: Tensor
    ) -> dict[str, Tensor]:
        """`truth` is 0 in solids."""
        if not self.measures:
            return {}
        if self._yardstick:
            compared = Comparison(flow, truth, fluid, self._yardstick)
            flow, truth, moving = compared.centred(flow), compared.centred(truth), compared.moving()
        else:
            flow, moving = flow * fluid, flow.new_ones(flow.shape[:2], dtype=torch.bool)

        def mean(measure: Measure, groups: list[Columns]) -> Tensor:
            values = torch.stack([measure(flow, truth, fluid, given, own) for own in groups], 1)
            return values.where(moving[:, [own[0] for own in groups]], torch.nan).nanmean(1)

        return {name: mean(*own) for name, own in self.measures.items()}

    def _near_wall(
        self, flow: Tensor, truth: Tensor, fluid: Tensor, given: Tensor, columns: Columns
    ) -> Tensor:
        distance = given.narrow(1, self._layout.given.index(SDF), 1)
        return _relative(
            (flow - truth)[:, columns],
            truth[:, columns],
            fluid * (distance <= _NEAR_CELLS * self._cell),
        )

    def _wake(
        self, flow: Tensor, truth: Tensor, fluid: Tensor, given: Tensor, columns: Columns
    ) -> Tensor:
        """The relative error in the slow cells downstream of the solids' centre."""
        cells = tuple(range(2, flow.dim()))
        velocity = truth[:, self._velocity]
        stream = velocity.sum(cells, keepdim=True) / fluid.sum(cells, keepdim=True)
        slow = (velocity * stream).sum(1, True) < _WAKE_SPEED * stream.square().sum(1, True)
        axes = (
            h * torch.arange(n).to(flow) for h, n in zip(self._spacing, flow.shape[2:], strict=True)
        )
        along = (torch.stack(torch.meshgrid(*axes, indexing="ij")) * stream).sum(1, True)
        centre = (along * (1 - fluid)).sum(cells, True) / (1 - fluid).sum(cells, True)
        return _relative(
            (flow - truth)[:, columns], truth[:, columns], fluid * (slow & (along > centre))
        )

    def _divergence(
        self, flow: Tensor, truth: Tensor, fluid: Tensor, given: Tensor, columns: Columns
    ) -> Tensor:
        """Relative to the true velocity's gradient."""
        residual = physics.divergence(flow[:, columns], self._spacing)
        scale = physics.gradient(truth[:, columns], self._spacing)
        return _relative(residual, scale, physics.clear_of_walls(fluid, residual))

    def _seams(
        self, flow: Tensor, truth: Tensor, fluid: Tensor, given: Tensor, columns: Columns
    ) -> Tensor:
        """The RMS step of the error from one patch to the next, over the truth's RMS."""
        flow, truth = flow[:, columns], truth[:, columns]
        error, jumps, both = flow - truth, [], []
        for axis, patch in enumerate(self._layout.level_grid(0), 2):
            after = torch.arange(patch, flow.shape[axis], patch, device=flow.device)
            jump = error.index_select(axis, after) - error.index_select(axis, after - 1)
            jumps.append(jump.flatten(2))
            in_fluid = fluid.index_select(axis, after) * fluid.index_select(axis, after - 1)
            both.append(in_fluid.flatten(2))
        return physics.rms(torch.cat(jumps, 2), torch.cat(both, 2)) / physics.rms(truth, fluid)

    def _force_error(
        self,
        component: int,
        flow: Tensor,
        truth: Tensor,
        fluid: Tensor,
        given: Tensor,
        columns: Columns,
    ) -> Tensor:
        """The error of the pressure force on the solids (no friction), over the true force."""

        def force(fields: Tensor) -> Tensor:
            pressure, solid, parts = fields[:, columns], 1 - fluid, []
            for axis, step in enumerate(self._spacing, 2):
                length = flow.shape[axis] - 1
                pushes = pressure.narrow(axis, 0, length) * solid.narrow(axis, 1, length)
                resists = pressure.narrow(axis, 1, length) * solid.narrow(axis, 0, length)
                parts.append((pushes - resists).flatten(1).sum(1) / step)
            return torch.stack(parts, 1)

        size = force(truth).norm(dim=1, keepdim=True)
        errors = (force(flow) - force(truth)).abs() / size
        return torch.where(size > 0, errors, torch.nan)[:, component]


def _relative(error: Tensor, reference: Tensor, where: Tensor) -> Tensor:
    size = (reference.square() * where).flatten(1).sum(1)
    squares = (error.square() * where).flatten(1).sum(1)
    return torch.where(size > 0, squares / size, torch.nan).sqrt()


def _max_error(
    flow: Tensor, truth: Tensor, fluid: Tensor, given: Tensor, columns: Columns
) -> Tensor:
    """The largest error over the largest true value."""
    return (flow - truth)[:, columns].abs().flatten(1).amax(1) / truth[:, columns].abs().flatten(
        1
    ).amax(1)


def _vrmse(flow: Tensor, truth: Tensor, fluid: Tensor, given: Tensor, columns: Columns) -> Tensor:
    """One target's RMS error over the truth's standard deviation."""
    flow, truth, cells = flow[:, columns], truth[:, columns], tuple(range(2, flow.dim()))
    mean = truth.sum(cells, True) / fluid.sum(cells, True)
    variance = ((truth - mean).square() * fluid).sum(cells)
    ratio = (flow - truth).square().sum(cells) / variance
    return torch.where(variance > 0, ratio, torch.nan).sqrt()[:, 0]
