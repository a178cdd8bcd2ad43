"""The loss terms that need no reference flow, each relative to its size in the labelled flows."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from hpc_train.datasets.device_prefetch import upload
from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.loader import Batch
from hpc_train.datasets.statistics import Statistics
from hpc_train.distributed.console import say
from hpc_train.problems.fields import column_of, pressure_column, velocity_columns
from hpc_train.problems.steady import physics
from hpc_train.problems.steady.loss_options import LossArguments
from hpc_train.problems.steady.model import Surrogate
from hpc_train.problems.steady.scores import ErrorNorm
from hpc_train.training.loss_terms import monotonicity_loss
from hpc_train.util.errors import InputError

_UNEXPLAINED = 0.5  # A fitted viscosity must balance the other terms up to this share.
_NUDGE = 0.05  # How far `Monotonicity` raises an input, as a share of its training range.


@dataclass(frozen=True)
class Scales:
    """Typical sizes in the labelled flows, which make the residuals dimensionless."""

    slope: float = 1.0  # Of the velocity.
    speed: float = 1.0
    convection: float = 1.0
    viscosity: float = 0.0  # Times the Reynolds number, where that is an input.
    density: float = 1.0  # What the pressure is divided by.


class Residuals:
    """The continuity, momentum and wall terms.

    With a `norm`, the fields are scaled by it, and the pressure may be in any unit.
    """

    def __init__(
        self,
        names: Collection[str],
        layout: Layout,
        spacing: physics.Spacing,
        norm: ErrorNorm | None = None,
    ) -> None:
        self.names, self._norm = names, norm
        self.scales = Scales()
        self._layout, self._spacing, self._periodic = layout, spacing, layout.periodic
        velocity = velocity_columns(layout.fields, layout.dim)
        if velocity is None:
            raise InputError(
                f"losses: {', '.join(names)} need the whole velocity among the targets, which are "
                f"{', '.join(layout.targets)}. Name or --rename its components u, v and, in 3-D, w."
            )
        if "wall" in names and not layout.masked:
            raise InputError("losses: the wall condition needs an SDF, and the data have none.")
        self._velocity, self._pressure = velocity, pressure_column(layout.fields)
        self._reach = physics.momentum_reach(has_pressure=self._pressure is not None)
        self._reynolds = column_of(layout.given, "re", "reynolds")

    def __call__(self, flow: Tensor, given: Tensor, fluid: Tensor) -> dict[str, Tensor]:
        flow = self._norm.scaled(flow) if self._norm else flow
        velocity, terms = self._velocity_of(flow), {}
        if "continuity" in self.names:
            residual = physics.divergence(velocity, self._spacing, self._periodic)
            terms["continuity"] = self._rms_off_walls(residual, fluid) / self.scales.slope
        if "momentum" in self.names:
            convection, grad_p, diffusion = self._momentum_parts(flow, given)
            residual = convection + grad_p / self.scales.density - self.scales.viscosity * diffusion
            size = self._rms_off_walls(residual, fluid, self._reach)
            terms["momentum"] = size / self.scales.convection
        if "wall" in self.names:
            distance = given.narrow(1, self._layout.given.index(SDF), 1)
            terms["wall"] = (
                physics.wall_slip(velocity, distance, self._periodic) / self.scales.speed
            )
        return terms

    def _velocity_of(self, flow: Tensor) -> Tensor:
        """Indexing by a list would make the host wait for a GPU."""
        return torch.stack([flow[:, column] for column in self._velocity], 1)

    def calibrate(self, labelled: Batch, viscosity: float | None) -> Scales:
        """Measure the scales in a few flows. Unless given, the viscosity is fitted to them."""
        finest = self._layout.levels - 1
        flow, given, fluid = (
            labelled[name].double() for name in (f"targets{finest}", "given", f"fluid{finest}")
        )
        if self._norm:
            flow = flow * flow.new_tensor(self._norm.factors).view(-1, *[1] * self._layout.dim)
        velocity = self._velocity_of(flow)
        sizes = [
            self._rms_off_walls(physics.gradient(velocity, self._spacing, self._periodic), fluid),
            physics.rms(velocity, fluid),
        ]
        if "momentum" in self.names:
            convection, grad_p, diffusion = self._momentum_parts(flow, given)
            clear = physics.clear_of_walls(fluid, self._periodic, self._reach)
            fitted = self._fit(convection * clear, grad_p * clear, diffusion * clear, viscosity)
            sizes += [physics.rms(convection, clear), *flow.new_tensor(fitted)]
        # Rounded, so that the thread count cannot change a resumed run's loss.
        return Scales(*(float(f"{size.mean():.5g}") for size in sizes))

    def _fit(
        self, convection: Tensor, grad_p: Tensor, diffusion: Tensor, given: float | None
    ) -> tuple[float, float]:
        """The viscosity and the density, in the units of the scaled fields."""
        speed = self._norm.factors[self._velocity[0]] if self._norm else 1.0
        viscosity, density = (given or 0) * speed, 1.0
        if self._norm and self._pressure is not None:
            kinematic = self._norm.factors[self._pressure] / speed**2
            density = _fit_density(convection, grad_p, diffusion, viscosity) or kinematic
            say(f"The labelled flows' pressure is that of a density of {density / kinematic:.3g}.")
        if not viscosity:
            viscosity = _fit_viscosity(convection + grad_p / density, diffusion)
            unit = "" if self._reynolds is None else f" / {self._layout.given[self._reynolds]}"
            say(f"The labelled flows give a viscosity of {viscosity / speed:.3g}{unit}.")
        return viscosity, density

    def _momentum_parts(self, flow: Tensor, given: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        velocity = self._velocity_of(flow)
        pressure = None if self._pressure is None else flow.narrow(1, self._pressure, 1)
        convection, grad_p, diffusion = physics.momentum_parts(
            velocity, pressure, self._spacing, self._periodic
        )
        if self._reynolds is not None:
            reynolds = given[:, self._reynolds].flatten(1).amax(1)
            if offset := self._layout.offset(self._layout.given[self._reynolds]):
                reynolds = reynolds + offset
            diffusion = diffusion / reynolds.view(-1, *[1] * (flow.dim() - 1))
        return convection, grad_p, diffusion

    def _rms_off_walls(self, residual: Tensor, fluid: Tensor, reach: int = 1) -> Tensor:
        return physics.rms(residual, physics.clear_of_walls(fluid, self._periodic, reach))


def _fit_weights(diffusion: Tensor) -> Tensor:
    """For least squares: low in the few cells beside corners, where differences fail."""
    return 1 / (diffusion.square() + diffusion.square().mean() + 1e-300)


def _fit_density(convection: Tensor, grad_p: Tensor, diffusion: Tensor, viscosity: float) -> float:
    """The factor between the pressure's gradient and the other terms, or 0 if none is found.

    A `viscosity` of 0 is not known, and is fitted too.
    """
    terms = [convection - viscosity * diffusion] if viscosity else [convection, diffusion]
    root = _fit_weights(diffusion).sqrt()
    columns = torch.stack([(root * term).flatten() for term in terms], 1)
    lengths = columns.norm(dim=0).clamp(min=1e-300)
    solution = torch.linalg.pinv(columns / lengths) @ -(root * grad_p).flatten()
    return max(0.0, float(solution[0] / lengths[0]))


def _fit_viscosity(inertia: Tensor, diffusion: Tensor) -> float:
    weight = _fit_weights(diffusion)
    viscosity = float((weight * inertia * diffusion).sum() / (weight * diffusion.square()).sum())
    left = (inertia - viscosity * diffusion).abs().sum() / inertia.abs().sum()
    if not (viscosity > 0 and left < _UNEXPLAINED):
        raise InputError(
            "losses: no viscosity makes the labelled flows obey the steady laminar momentum "
            "equation on this grid. Give loss_args viscosity=VALUE, or drop the momentum term."
        )
    return viscosity


class Monotonicity:
    """A quantity of the flow must move one way when an input is raised.

    By default the flow's variance over the domain must not rise with the SDF: a smaller body
    disturbs the flow less. If `centred`, a scalar counts from its training mean.
    """

    def __init__(
        self, arguments: LossArguments, layout: Layout, statistics: Statistics, *, centred: bool
    ) -> None:
        name, target = arguments.monotone_input, arguments.monotone_target
        checks = ("input", name, layout.inputs), ("target", target, layout.targets)
        for key, value, known in checks:
            if value is not None and value not in known:
                raise InputError(
                    f"loss_args: monotone_{key} is {value}, and the {key}s are {', '.join(known)}."
                )
        self._input = layout.given.index(name)
        self._target = None if target is None else layout.targets.index(target)
        self._sign = arguments.monotone_sign or (-1 if name == SDF else 1)
        seen = statistics.fields[name]
        span = (seen["high"] - seen["low"]) or abs(seen["high"]) or 1.0
        self._step = statistics.cell if name == SDF else _NUDGE * span
        scalars = [q.name for q in layout.quantities if centred and not q.is_vector]
        means = [
            statistics.fields[own]["mean"] - layout.offset(own) if own in scalars else 0.0
            for own in layout.targets
        ]
        self._means = torch.tensor(means).view(-1, *[1] * layout.dim)

    def __call__(self, model: Surrogate, flow: Tensor, given: Tensor) -> Tensor:
        """`flow` is the model's finest level for `given`."""
        raised = given.clone()
        raised[:, self._input] += self._step
        *_, moved = model.by_level(raised)
        self._means = upload(self._means, flow.device)
        spread = model.target_spread.where(model.target_spread > 0, torch.inf)

        def quantity(field: Tensor, inputs: Tensor) -> Tensor:
            cells = (model.masked_targets(field - self._means, inputs) / spread).flatten(2)
            return (cells.var(2) if self._target is None else cells[:, self._target]).mean(1)

        before, after = quantity(flow, given), quantity(moved, raised)
        return monotonicity_loss(self._sign * before, self._sign * after)
