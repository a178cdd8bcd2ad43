"""The designs that a search may reach, as a linear function of the optimiser's own variables."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import nnls

from hpc_train.geometry.grids import Array

# The sum of the shares. Loads are nearly linear in them, and a small sum makes for longer steps.
_TOTAL = 0.15


@dataclass(frozen=True)
class Region:
    """The first `shares` variables are at least 0 and keep their sum. The others are free."""

    offset: Array
    matrix: Array  # On (design variable, variable).
    first: Array  # Where a search begins.
    shares: int = 0

    @classmethod
    def around(cls, origin: Array) -> Self:
        return cls(origin, np.eye(len(origin)), np.zeros(len(origin)))

    @classmethod
    def of_blends(cls, seen: Array, origin: Array) -> Self:
        """It begins at the blend that is nearest to `origin`. Any rigid moves stay free."""
        count, bending = seen.shape
        mean, rigid = seen.mean(0), origin[bending:]
        system = np.vstack([(seen - mean).T, np.full(count, 1e3)])
        # Of the many sets of shares that give that blend, the last rows pick an even one.
        system = np.vstack([system, 0.02 * np.eye(count)])
        wanted = np.concatenate([origin[:bending] - mean, [1e3], np.zeros(count)])
        shares = nnls(system, wanted, maxiter=100 * count)[0]
        matrix = block_diag((seen - mean).T / _TOTAL, np.eye(len(rigid)))
        return cls(
            np.r_[mean, 0 * rigid], matrix, np.r_[_TOTAL * shares / shares.sum(), rigid], count
        )

    def moved_to(self, origin: Array) -> Self:
        """So that it begins at `origin`, whose own features every design then keeps."""
        return replace(self, offset=origin - self.matrix @ self.first)

    def design(self, variables: Array) -> Array:
        return np.asarray(self.offset + self.matrix @ variables)
