"""The solver's initial condition from a guess at the flow, such as a network's prediction."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, ndimage
from scipy.sparse.linalg import LinearOperator, cg

from hpc_train.geometry.domain import WIDTH, Points
from hpc_train.solvers.lbm.boundaries import Mask
from hpc_train.solvers.lbm.lattice import Field, field_names
from hpc_train.solvers.lbm.simulation import nearest_cells

_PRESSURE_ITERATIONS = 30
# The least-squares weight of a face at or in a solid. Above 0, it gives every cell a pressure.
_SOLID_WEIGHT = 1e-3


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
    if "p" not in guess:
        # Without its pressure, even the exact velocity is no better a start than the inflow.
        fields[-1] = _fit_pressure(fields[:-1], fluid, viscosity)
    # The outlet holds the pressure near 0, and any other level would cause a sound wave.
    fields[-1] = fields[-1][nearest_cells(fluid)] - fields[-1][..., -1].mean()
    return fields


def _fit_pressure(velocity: Field, fluid: Mask, viscosity: float) -> Points:
    """Fit a pressure to the steady momentum equation by least squares, up to a constant."""
    h, shape, axes = WIDTH / len(fluid), fluid.shape, range(fluid.ndim)
    by_axis = velocity[::-1].astype(np.float64)
    # Differences that reach into a solid are wrong.
    trusted = ndimage.binary_erosion(fluid, border_value=1)
    weights, rises = [], []
    for axis, part in enumerate(by_axis):
        advection = (by_axis * np.gradient(part, h)).sum(axis=0)
        force = viscosity * ndimage.laplace(part, mode="nearest") / h**2 - advection
        both = np.delete(trusted, 0, axis) & np.delete(trusted, -1, axis)
        weights.append(np.where(both, 1, _SOLID_WEIGHT))
        rises.append(both * h * (np.delete(force, 0, axis) + np.delete(force, -1, axis)) / 2)

    def to_cells(faces: list[Points]) -> Points:
        outflow = sum(np.diff(faces[k], axis=k, prepend=0, append=0) for k in axes)
        return np.asarray(-outflow).ravel()

    def apply(p: Points) -> Points:
        return to_cells([weights[k] * np.diff(p.reshape(shape), axis=k) for k in axes])

    # Without the solids, a cosine transform would solve this at once.
    spectrum = (2 - 2 * np.cos(np.pi * np.indices(shape) / len(fluid))).sum(axis=0)
    spectrum.flat[0] = np.inf

    def precondition(p: Points) -> Points:
        return np.ravel(fft.idctn(fft.dctn(p.reshape(shape)) / spectrum))

    size = (fluid.size, fluid.size)
    p, _ = cg(
        LinearOperator(size, apply, dtype=np.float64),
        to_cells(rises),
        atol=1e-5,
        maxiter=_PRESSURE_ITERATIONS,
        M=LinearOperator(size, precondition, dtype=np.float64),
    )
    return np.reshape(p, shape)
