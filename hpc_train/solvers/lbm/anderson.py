"""Anderson acceleration: a jump from the last few states towards the steady one."""

import numpy as np

from hpc_train.solvers.lbm.lattice import Field

_DEPTH, _MAX_BYTES = 24, 2**30  # The most states that are kept, and the most memory for them.
_RIDGE = 1e-5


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
