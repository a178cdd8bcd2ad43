"""From a geometry to its steady flow, through a sequence of grids or from a guess at the flow."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, ndimage
from scipy.sparse.linalg import LinearOperator, cg

from hpc_train.geometry import domain
from hpc_train.geometry.domain import WIDTH
from hpc_train.solvers.lbm.boundaries import Mask
from hpc_train.solvers.lbm.convergence import TOLERANCE, Diverged, NoSteadyFlow, run_to_steady_state
from hpc_train.solvers.lbm.lattice import SAFE_SPEED, Field, Units, field_names
from hpc_train.solvers.lbm.simulation import Simulation, nearest_cells

# A coarse solution is only an initial guess, and differs from the next grid's by much more.
COARSE_TOLERANCE = 4e-3
# Once the flow's peak speed is known, the time step may grow to these limits, in cells per step.
_FASTEST_INFLOW, _FASTEST_PEAK = 0.25, 0.42
# The frontal size of a circle or a sphere of the reference diameter.
REFERENCE_AREA = {2: domain.REFERENCE_LENGTH, 3: math.pi * domain.REFERENCE_LENGTH**2 / 4}
_PRESSURE_ITERATIONS = 3  # More cost more than they save in an accelerated solution.
# The least-squares weight of a face at or in a solid. Above 0, it gives every cell a pressure.
_SOLID_WEIGHT = 1e-3


@dataclass(frozen=True, eq=False)
class Flow:
    """A steady flow in physical units, on ([z,] y, x). Where `sdf <= 0`, all fields are 0."""

    sdf: Field
    fields: dict[str, Field]  # u, v[, w] and kinematic pressure p, which averages 0 at the outlet.
    steps: int  # The time steps taken on the finest grid.
    residual: float  # The relative change per unit time at the end.
    drag: float  # Twice the force along x on all obstacles, divided by `REFERENCE_AREA`.
    lift: float  # The same along y.


def solve(
    geometry: domain.Obstacles,
    cells: int,
    reynolds: float,
    tolerance: float = TOLERANCE,
    start: Mapping[str, ArrayLike] | None = None,
    accelerated: bool = False,
) -> Flow:
    """Return the steady flow on `cells` per side, or raise NoSteadyFlow.

    `start` is a guess like `Flow.fields`, in which p is optional. It takes the place of the coarser
    grids. A `tolerance` far under 1e-5 meets float32's noise, and the flow then counts as unsteady.
    The nearby outlet steadies some wakes that would shed in open flow; `check_wake` finds those.
    `accelerated` saves most of the steps, by a coarse grid and up to 1 GiB of earlier states.
    """
    domain.check_settings(cells, reynolds, geometry.dim)
    grids = [domain.solved_grid(cells, reynolds, geometry.dim)]
    while start is None and grids[0] // 2 >= domain.coarsest_grid(reynolds, geometry.dim):
        grids.insert(0, grids[0] // 2)

    wanted, viscosity = domain.sample_distance(geometry, cells), domain.REFERENCE_LENGTH / reynolds
    fields = None if start is None else stack_guess(start, wanted > 0, viscosity)
    for grid in grids:
        sdf = wanted if grid == cells else domain.sample_distance(geometry, grid)
        domain.check_obstacles(sdf)
        target = tolerance if grid == grids[-1] else COARSE_TOLERANCE
        guess = None if fields is None else _resample(fields, grid)
        # The steady state depends a little on the time step, so `start` must not change that step.
        is_coarsest = grid // 2 < domain.coarsest_grid(reynolds, geometry.dim)
        speed = SAFE_SPEED if guess is None or is_coarsest else _inflow_speed(guess, reynolds)
        simulation, residual = solve_on_grid(sdf, reynolds, guess, target, speed, True, accelerated)
        fields = simulation.filled_fields()

    assert fields is not None
    fields = np.where(wanted > 0, _resample(fields, cells), np.float32(0))
    drag, lift = (2 * simulation.forces().sum(axis=0)[:2] / REFERENCE_AREA[geometry.dim]).tolist()
    named = dict(zip(field_names(geometry.dim), fields, strict=True))
    return Flow(wanted, named, simulation.steps, residual, drag, lift)


def solve_on_grid(
    sdf: Field,
    reynolds: float,
    start: Field | None,
    tolerance: float,
    speed: float = SAFE_SPEED,
    damped: bool = True,
    accelerated: bool = False,
) -> tuple[Simulation, float]:
    """Return the converged simulation and its residual. The grid spans the domain's width."""
    units = Units.choose(domain.WIDTH / len(sdf), domain.REFERENCE_LENGTH / reynolds, speed)
    simulation = Simulation(sdf, units, start)
    try:
        return simulation, run_to_steady_state(simulation, tolerance, damped, accelerated)
    except NoSteadyFlow as failure:
        # A jet past a wide obstacle can come close to the lattice's speed of sound.
        may_be_too_fast = speed > SAFE_SPEED or (
            speed == SAFE_SPEED and isinstance(failure, Diverged)
        )
        if not (accelerated or may_be_too_fast):
            raise
    del simulation
    if accelerated:  # A jump may be to blame, and another time step would change the steady state.
        return solve_on_grid(sdf, reynolds, start, tolerance, speed, damped)
    slower = SAFE_SPEED if speed > SAFE_SPEED else SAFE_SPEED / 2
    return solve_on_grid(sdf, reynolds, start, tolerance, slower, damped)


def _inflow_speed(fields: Field, reynolds: float) -> float:
    """Return the inflow speed in cells per step, for a flow that is known to be like `fields`."""
    cell_reynolds = reynolds * domain.WIDTH / domain.REFERENCE_LENGTH / fields.shape[-1]
    if cell_reynolds > domain.MAX_CELL_REYNOLDS / 3:  # A coarser grid has no stability to spare.
        return SAFE_SPEED
    peak = max(1.0, float(np.linalg.norm(fields[:-1], axis=0).max()))
    return max(SAFE_SPEED, min(_FASTEST_INFLOW, _FASTEST_PEAK / peak))


def _resample(fields: Field, cells: int) -> Field:
    """Bring a stack to `cells` per side, by block means if they fit, or else linearly."""
    given = fields.shape[-1]
    if given % cells == 0:
        blocks = fields.reshape(-1, *(cells, given // cells) * (fields.ndim - 1))
        return np.asarray(blocks.mean(axis=tuple(range(2, blocks.ndim, 2))))
    place = np.clip((np.arange(cells) + 0.5) * given / cells - 0.5, 0, given - 1)
    low = np.minimum(place.astype(int), given - 2)
    for axis in range(1, fields.ndim):
        share = (place - low).astype(np.float32).reshape(-1, *[1] * (fields.ndim - 1 - axis))
        fields = (1 - share) * fields.take(low, axis) + share * fields.take(low + 1, axis)
    return fields


def stack_guess(guess: Mapping[str, ArrayLike], fluid: Mask, viscosity: float) -> Field:
    """Return the stack of (u, v[, w], p). The guess's values in solids do not count."""
    fields = np.zeros((fluid.ndim + 1, *fluid.shape), np.float32)
    for field, name in zip(fields, field_names(fluid.ndim), strict=True):
        if name in guess:
            values = np.asarray(guess[name], np.float32)
            if values.shape != fluid.shape:
                raise ValueError(f"The start's {name} is {values.shape}, not {fluid.shape}.")
            if not np.isfinite(values[fluid]).all():
                raise ValueError(f"The start's {name} is NaN or infinite in the fluid.")
            field[fluid] = values[fluid]
        elif name != "p":
            raise ValueError(f"The start has no {name}; it needs every velocity component.")
    if "p" in guess:
        fields[-1] = fields[-1][nearest_cells(fluid)]
    else:
        # Without its pressure, even the exact velocity is no better a start than the inflow.
        fields[-1] = _fit_pressure(fields[:-1], fluid, viscosity)
    # The outlet holds the pressure near 0, and any other level would cause a sound wave.
    fields[-1] -= fields[-1][..., -1].mean()
    return fields


def _fit_pressure(velocity: Field, fluid: Mask, viscosity: float) -> Field:
    """Fit a pressure to the steady momentum equation by least squares, up to a constant."""
    h, shape, axes = WIDTH / len(fluid), fluid.shape, range(fluid.ndim)
    by_axis = velocity[::-1]
    # Differences that reach into a solid are wrong.
    trusted = ndimage.binary_erosion(fluid, border_value=1)
    weights, rises = [], []
    for axis, part in enumerate(by_axis):
        advection = (by_axis * np.gradient(part, h)).sum(axis=0)
        force = viscosity * ndimage.laplace(part, mode="nearest") / h**2 - advection
        both = np.delete(trusted, 0, axis) & np.delete(trusted, -1, axis)
        weights.append(np.where(both, np.float32(1), np.float32(_SOLID_WEIGHT)))
        rises.append(both * (np.delete(force, 0, axis) + np.delete(force, -1, axis)) * (h / 2))

    def to_cells(faces: list[Field]) -> Field:
        inflow = np.zeros(shape, np.float32)
        for axis, flux in enumerate(faces):
            inflow.swapaxes(0, axis)[1:] += flux.swapaxes(0, axis)
            inflow.swapaxes(0, axis)[:-1] -= flux.swapaxes(0, axis)
        return inflow.ravel()

    def apply(p: Field) -> Field:
        return to_cells([weights[k] * np.diff(p.reshape(shape), axis=k) for k in axes])

    # Without the solids, a cosine transform would solve this at once.
    waves = 2 - 2 * np.cos(np.pi * np.arange(len(fluid)) / len(fluid))
    spectrum = reduce(np.add.outer, [waves.astype(np.float32)] * fluid.ndim)
    spectrum.flat[0] = np.inf

    def precondition(p: Field) -> Field:
        return np.ravel(fft.idctn(fft.dctn(p.reshape(shape)) / spectrum))

    size = (fluid.size, fluid.size)
    p, _ = cg(
        LinearOperator(size, apply, dtype=np.float32),
        to_cells(rises),
        atol=1e-5,
        maxiter=_PRESSURE_ITERATIONS,
        M=LinearOperator(size, precondition, dtype=np.float32),
    )
    return np.reshape(p, shape)
