"""Jumping ahead to the steady state between time steps, by a coarse grid and Anderson mixing."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from hpc_train.solvers.lbm.coarse_correction import CoarseCorrection
from hpc_train.solvers.lbm.lattice import Field
from hpc_train.solvers.lbm.simulation import Simulation

_DEPTH, _MAX_BYTES = 24, 2**30  # The most states that are kept, and the most memory for them.
_RIDGE = 1e-5
_PATIENCE = 6  # The coarse grid is given up if this many residuals bring no new low.


class Accelerator:
    """Moves a simulation towards its steady state, and leaves one that is there unchanged."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._moments = simulation, simulation.moments()
        self._mixer: AndersonMixer | None = None
        self._coarse: CoarseCorrection | None = None
        with suppress(ValueError):  # The fluid passes only through gaps that are too fine for it.
            self._coarse = CoarseCorrection(simulation)

    def advance(self, duration: float) -> Field:
        """Take plain time steps, and return the fields."""
        simulation, steps = self._simulation, self._simulation.steps
        # Damping would hold back the pressure at the walls, and the coarse grid removes the sound.
        simulation.advance(duration, damped=self._coarse is None)
        self._interval = (simulation.steps - steps) * simulation.units.time_step
        self._before, self._moments = self._moments, simulation.moments()
        return simulation.fields(self._moments)

    def jump(self, before: Field, after: Field, residuals: Sequence[float]) -> Field:
        """Return the new fields, given those at both ends of the last `advance`."""
        reached = target = self._moments
        if self._coarse and np.argmin(residuals) < len(residuals) - _PATIENCE:
            self._give_up_coarse_grid()
        if self._coarse:
            change = self._coarse.still_to_come(self._before, reached, self._interval)
            # A change by more than the inflow, or NaN, means that the coarse grid was unstable.
            if np.abs(change).max() < self._simulation.units.speed:
                target = reached + change
        # What is left of the error is smooth, so every other cell shows it.
        sample = (slice(None), *[slice(None, None, 2)] * (after.ndim - 1))
        self._mixer = self._mixer or AndersonMixer(target, after[sample])
        self._moments = self._mixer.mix(target, before[sample], after[sample])
        self._simulation.add_moments(self._moments - reached)
        return self._simulation.fields(self._moments)

    def _give_up_coarse_grid(self) -> None:
        self._coarse = self._mixer = None  # Its states would not fit the damped steps that follow.
        self._simulation.restart(self._simulation.populations)


class AndersonMixer:
    """Near the steady state a time step is linear, so the change of a blend of states is the blend
    of their changes. The blend that changes least cancels the slow oscillations."""

    def __init__(self, state: Field, fields: Field) -> None:
        depth = int(np.clip(_MAX_BYTES // (state.nbytes + fields.nbytes), 1, _DEPTH))
        # Storing differences from the first state keeps float32 accurate under large weights.
        self._base = state.copy()
        self._states = np.empty((depth, state.size), np.float32)
        self._changes = np.empty((depth, fields.size), np.float32)
        self._products = np.zeros((depth, depth))
        self._count = 0

    def mix(self, state: Field, before: Field, after: Field) -> Field:
        """Improve `state`, which was reached as the fields went from `before` to `after`."""
        row, depth = self._count % len(self._states), len(self._states)
        self._count += 1
        known = min(self._count, depth)
        # As in the residual, velocity and pressure each count relative to their own size.
        change, speed = after - before, np.linalg.norm(after[:-1])
        change[:-1] /= speed
        change[-1] /= np.sqrt(np.square(after[-1]).sum() + 1e-3 * speed**2)
        self._states[row], self._changes[row] = (state - self._base).ravel(), change.ravel()
        newest = self._changes[:known] @ self._changes[row]
        self._products[row, :known] = self._products[:known, row] = newest
        products = self._products[:known, :known]
        weights = np.linalg.solve(products + _RIDGE * np.diag(products.diagonal()), np.ones(known))
        blend = (weights / weights.sum()).astype(np.float32) @ self._states[:known]
        return np.asarray(self._base + blend.reshape(state.shape))
