"""Holding a prediction against the physics: its continuity residual, and the solver's answer."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from scipy import fft, ndimage
from scipy.sparse.linalg import LinearOperator, cg

from hpc_train.datasets.layout import Layout
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.domain import Obstacles
from hpc_train.geometry.grids import Array, Fields, Periodic
from hpc_train.solvers import lbm
from hpc_train.util.errors import InputError

_ITERATIONS = 20
_LARGEST = 100.0  # In units of the inflow. A guess beyond that is no flow of this domain.


def continuity_residual(
    velocity: Array, fluid: Array, spacing: Sequence[float], periodic: Periodic = ()
) -> float:
    """The least change that frees `velocity` of divergence, in L2 and relative to its size.

    Components are in the order of the grid's axes. The divergence is by central differences, in
    the cells that are clear of walls, and of edges that do not wrap. A true flow has none, so it is
    at least this far away. Stopping the iteration early can only lower the figure.
    """
    edges = ["wrap" if wraps else "constant" for wraps in periodic] or "constant"
    clear = ndimage.minimum_filter(fluid, 3, mode=edges)
    size = float(np.linalg.norm(velocity.astype(np.float64)))
    if not (clear.any() and 0 < size < np.inf):
        return np.nan
    steps = np.divide(spacing, max(spacing))

    def slope(field: Array, axis: int) -> Array:
        return np.asarray((np.roll(field, -1, axis) - np.roll(field, 1, axis)) / (2 * steps[axis]))

    def divergence(parts: Sequence[Array]) -> Array:
        return np.ravel(clear * sum(slope(part, axis) for axis, part in enumerate(parts)))

    def change(potential: Array) -> list[Array]:
        return [-slope(potential.reshape(clear.shape) * clear, a) for a in range(clear.ndim)]

    # Without walls, a Fourier transform would nearly solve this at once.
    waves = [*map(fft.fftfreq, clear.shape[:-1]), fft.rfftfreq(clear.shape[-1])]
    spectrum = sum(
        (np.sin(2 * np.pi * wave) ** 2 + (np.pi / cells) ** 2) / step**2
        for wave, cells, step in zip(np.ix_(*waves), clear.shape, steps, strict=True)
    )

    def precondition(values: Array) -> Array:
        smooth = fft.irfftn(fft.rfftn(values.reshape(clear.shape)) / spectrum, clear.shape)
        return np.ravel(clear * smooth)

    shape = (clear.size, clear.size)
    potential, _ = cg(
        LinearOperator(shape, lambda values: divergence(change(values)), dtype=np.float64),
        divergence(list(velocity.astype(np.float64) / size)),
        atol=1e-9,
        maxiter=_ITERATIONS,
        M=LinearOperator(shape, precondition, dtype=np.float64),
    )
    return float(np.linalg.norm(change(potential)))


def check_refinable(layout: Layout, frame: Frame) -> None:
    if not (frame.generator and layout.masked):
        raise InputError(
            "--refine needs a run whose checkpoint records that its data came from `hpc-train "
            "generate`: the built-in solver knows only its own domain and boundaries, and would "
            "solve another problem. Leave it out."
        )
    fields = lbm.field_names(layout.dim)
    if not set(fields[:-1]) <= set(layout.targets) <= set(fields):
        raise InputError(
            f"--refine starts from {', '.join(fields[:-1])} and perhaps p, and the run predicts "
            f"{', '.join(layout.targets)}. Leave it out, or train with those targets."
        )


def refine(geometry: Obstacles, predicted: Fields, reynolds: float) -> tuple[lbm.Flow, bool]:
    """The steady flow, and whether the prediction served as its start. Raises NoSteadyFlow."""
    cells = len(predicted["u"])
    if all(np.abs(field).max() < _LARGEST for field in predicted.values()):
        with suppress(lbm.NoSteadyFlow):
            return lbm.solve(geometry, cells, reynolds, start=predicted, mixed=True), True
    return lbm.solve(geometry, cells, reynolds), False
