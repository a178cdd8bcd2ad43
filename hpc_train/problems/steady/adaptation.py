"""Fitting the adaptive network to a set: how much to refine, and whether a first guess helps."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import torch
from torch import Tensor

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.shots import Shots
from hpc_train.datasets.statistics import Statistics
from hpc_train.distributed.console import say
from hpc_train.models.adaptive.doubling import Doubling
from hpc_train.models.adaptive.first_guess import FirstGuess, GuessSettings
from hpc_train.models.adaptive.network import Adaptation, wrapping
from hpc_train.models.adaptive.plan import Plan
from hpc_train.models.network import NetworkSpec, pooled
from hpc_train.problems.fields import velocity_columns
from hpc_train.problems.steady.inflow import Inflow
from hpc_train.problems.steady.options import SteadyOptions
from hpc_train.problems.steady.symmetries import shifted_axes

_MOST_FLOWS, _MOST_CELLS = 16, 2**22  # The most that is measured.
# What interpolation may miss outside a level's patches, as a share of the flow's size.
_TOLERANCE = 5e-4
_FEWEST_PATCHES, _SPARE_PATCHES = 16, 1.25
_FEWEST_POINTS, _MOST_POINTS = 32, 192
_VISCOSITIES = [2.0**power for power in range(-3, 4)]  # In cells of the guess, at a speed of 1.
_USEFUL = 0.6  # A guess is used if its error is under this share of the mean field's.


def plan_of(layout: Layout, options: SteadyOptions) -> Plan | None:
    """None unless the run's network is the adaptive one."""
    if (options.model_name, options.preset) != ("AMR_Net", "fast") or options.network_revision < 4:
        return None
    return Plan.of(NetworkSpec(0, 0, layout.grid, layout.levels))


def adaptation_of(
    plan: Plan,
    layout: Layout,
    statistics: Statistics,
    options: SteadyOptions,
    units: Sequence[float],
) -> Adaptation:
    """From what `measured` has put into the statistics. `units` are those of the outputs."""
    depths = range(len(plan.patch_sides))
    shares = statistics.refined_shares or [0.5 ** (1 + depth) for depth in depths]
    if options.refine_share:
        shares = [options.refine_share for _ in depths]
    fitted = dict(statistics.first_guess or {})
    fitted.pop("speed", None)
    velocity = stream_in_units(layout, statistics, units)
    guess = GuessSettings(**fitted) if fitted else None
    return Adaptation(shares, shifted_axes(options, layout), guess, velocity)


def stream_in_units(
    layout: Layout, statistics: Statistics, units: Sequence[float]
) -> list[tuple[int, float]]:
    """The `velocity` of an `Adaptation`."""
    speed = (statistics.first_guess or {}).get("speed", 0.0)
    return [(column, speed / (units[column] or 1)) for column in _plane_velocity(layout)]


def _plane_velocity(layout: Layout) -> list[int]:
    """The targets that a first guess gives, by axis. There are none without walls, or in 3-D."""
    columns = velocity_columns(layout.fields, layout.dim) or []
    has_offset = any(layout.offset(layout.targets[column]) for column in columns)
    return columns if layout.masked and layout.dim == 2 and not has_offset else []


@dataclass(frozen=True)
class _Flow:
    """What is kept of a training flow."""

    shares: list[float]  # That it needs of each refiner.
    distance: Tensor | None = None  # This and the rest are as the first guess has them.
    velocity: Tensor | None = None
    stream: Tensor | None = None


@torch.no_grad()
def measured(statistics: Statistics, train: Shots, options: SteadyOptions) -> Statistics:
    """With `refined_shares` and `first_guess`, from flows all over the training split."""
    layout = train.layout
    if not (plan := plan_of(layout, options)):
        return statistics
    flows = list(_flows(plan, statistics, train, options))
    needed = torch.tensor([flow.shares for flow in flows]).quantile(0.75, 0) * _SPARE_PATCHES
    shares = needed.clamp(max=1).flip(0).cummax(0).values.flip(0)  # Patches lie in their parents.
    statistics = replace(statistics, refined_shares=[round(own, 5) for own in shares.tolist()])
    is_square = math.isclose(min(statistics.spacing), max(statistics.spacing), rel_tol=0.05)
    is_possible = is_square and _plane_velocity(layout) and options.first_guess is not False
    fitted = _fitted_guess(flows) if is_possible else None
    if options.first_guess and not fitted:
        say(
            "Warning: there is no first guess. It needs a plane stream past walls, on square "
            "cells, and must fit the training flows clearly better than their mean does."
        )
    return replace(statistics, first_guess=fitted)


def _flows(
    plan: Plan, statistics: Statistics, train: Shots, options: SteadyOptions
) -> Iterator[_Flow]:
    layout = train.layout
    spec = NetworkSpec(0, 0, layout.grid, layout.levels, periodic=layout.periodic)
    spec = wrapping(spec, shifted_axes(options, layout))
    grid, inflow = spec.padded_grid(plan.stride), Inflow.of(layout, statistics, options)
    known = statistics.labelled or range(len(train.shots))
    count = max(1, min(len(known), _MOST_FLOWS, _MOST_CELLS // math.prod(layout.grid)))
    typical, sizes = statistics.typical(layout.targets), torch.ones(len(layout.targets))
    for quantity in layout.quantities:
        sizes[list(quantity.columns)] = typical[quantity.name] or 1
    columns = _plane_velocity(layout)
    for number in range(count):
        sample = train[known[len(known) * number // count]]
        given, flow = sample["given"][None], sample[f"targets{layout.levels - 1}"][None]
        stream = inflow.direction(given) if inflow else None
        flow = grid.pad(flow / inflow.factors(given) if inflow else flow)
        distance = None
        if layout.masked:
            distance = grid.pad(given[:, [layout.given.index(SDF)]] / statistics.cell)
        scaled = (flow / sizes.view(-1, *[1] * layout.dim))[:, : len(layout.fields)]
        found = _Flow([_share(scaled, distance, side, spec) for side in plan.patch_sides])
        if columns and distance is not None:
            cell = plan.stride // 4
            on_guess = pooled(distance, cell) / cell, pooled(flow[:, columns], cell)
            found = _Flow(found.shares, *on_guess, stream)
        yield found


def _share(flow: Tensor, distance: Tensor | None, side: int, spec: NetworkSpec) -> float:
    """Of the patches of this side: those that a wall crosses, or that interpolation would spoil."""
    patches = math.prod(cells // side for cells in flow.shape[2:])
    needed = _FEWEST_PATCHES
    if distance is not None:
        walls = pooled(distance, side).abs() < side / 2
        needed = max(needed, int(walls.sum()))
    if flow.shape[1]:
        fine = pooled(flow, side // 4)
        coarse = pooled(fine, 2)
        missed = (fine - Doubling(coarse.shape[2:], spec.periodic)(coarse)).square_()
        each = pooled(missed.mean(1, keepdim=True), 4).flatten().sort().values
        needed = max(needed, int((each.cumsum(0) > patches * _TOLERANCE**2).sum()))
    return needed / patches


def _fitted_guess(flows: list[_Flow]) -> dict[str, float] | None:
    """The stream and the viscosity with which the guess is nearest to the flows, if it is near."""
    distance = torch.cat([flow.distance for flow in flows if flow.distance is not None])
    velocity = torch.cat([flow.velocity for flow in flows if flow.velocity is not None])
    streams = [flow.stream for flow in flows if flow.stream is not None]
    # With the solids' zeros, the mean is the flux through the domain, which is the stream's.
    mean = velocity.mean((0, 2, 3))
    axis = int(mean.abs().argmax())
    stream = torch.cat(streams) if streams else None
    if not mean[axis].abs() > 0.5 * velocity.square().sum(1).mean().sqrt():  # As in a cavity.
        return None
    speed = float(mean[axis].abs() / (1 if stream is None else stream[:, axis].mean().abs()))
    sign, fluid = int(mean[axis].sign()), distance > 0.5
    along = torch.eye(2)[axis][None] * sign if stream is None else stream
    departure = velocity / speed - along[:, :, None, None]
    on_wall = (distance.abs() < 0.75).flatten(1).sum(1).float().quantile(0.75)
    points = min(max(16 * math.ceil(on_wall / 16), _FEWEST_POINTS), _MOST_POINTS)

    def error(guess: Tensor) -> float:
        each = ((guess - departure) * fluid).flatten(1).norm(dim=1)
        return float(each.nan_to_num(math.inf).mean())

    errors: dict[GuessSettings, float] = {}

    def best_with(*cases: tuple[float, bool]) -> GuessSettings:
        for viscosity, wraps in cases:
            settings = GuessSettings(axis, sign, viscosity, wraps, points)
            guess = FirstGuess(settings, (velocity.shape[2], velocity.shape[3]))
            errors[settings] = error(guess(distance, stream))
        return min(errors, key=errors.__getitem__)

    best = best_with(*((viscosity, True) for viscosity in _VISCOSITIES))
    best = best_with(*((best.viscosity * factor, False) for factor in (0.5, 1, 2)))
    best = best_with(*((best.viscosity * 2**power, best.wraps) for power in (-0.4, 0.4)))
    # Each flow is compared with the mean of the others, since it is unknown to a model too.
    count = len(departure)
    others = (departure.sum(0) - departure) / max(1, count - 1)
    return asdict(best) | {"speed": speed} if errors[best] < _USEFUL * error(others) else None
