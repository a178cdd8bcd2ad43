"""How far a predicted flow is from solving the steady equations of incompressible flow."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import fft, ndimage
from scipy.sparse.linalg import LinearOperator, cg

from hpc_train.geometry.grids import Array, Periodic
from hpc_train.problems.steady.physics import clear_of_walls, momentum_parts, momentum_reach

_ITERATIONS = 20
_SMOOTHING = 1.5  # Cells. Second derivatives magnify noise that hardly counts in the error.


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
    size, kind = float(np.linalg.norm(velocity)), np.result_type(velocity, np.float32)
    if not (clear.any() and 0 < size < np.inf):
        return np.nan
    steps = np.divide(spacing, max(spacing)).astype(kind)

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
    spectrum = np.asarray(spectrum, kind)

    def precondition(values: Array) -> Array:
        smooth = fft.irfftn(fft.rfftn(values.reshape(clear.shape)) / spectrum, clear.shape)
        return np.ravel(clear * smooth)

    shape = (clear.size, clear.size)
    potential, _ = cg(
        LinearOperator(shape, lambda values: divergence(change(values)), dtype=kind),
        divergence(list(velocity / size)),
        atol=1e-9,
        maxiter=_ITERATIONS,
        M=LinearOperator(shape, precondition, dtype=kind),
    )
    return float(np.linalg.norm(change(potential)))


def momentum_residual(
    velocity: Array,
    pressure: Array | None,
    fluid: Array,
    spacing: Sequence[float],
    periodic: Periodic = (),
) -> float:
    """The part of the convection that no viscosity and density can balance, over the terms' size.

    Both are fitted, so the units do not matter. Without a pressure, it is that of the vorticity.
    """
    reach = momentum_reach(has_pressure=pressure is not None)
    if min(fluid.shape) <= 2 * reach:
        return np.nan
    clear = clear_of_walls(torch.from_numpy(fluid)[None, None].float(), periodic, reach)
    field = None if pressure is None else torch.from_numpy(pressure)[None, None]
    parts = momentum_parts(torch.from_numpy(velocity)[None], field, spacing, periodic)
    widths = (0, *[_SMOOTHING] * fluid.ndim)
    convection, *others = (
        ndimage.gaussian_filter((own * clear)[0].numpy(), widths).ravel() for own in parts
    )
    terms = np.stack([own / (np.linalg.norm(own) or 1) for own in others], axis=1)
    weights = np.linalg.lstsq(terms, convection, rcond=None)[0]
    size = np.linalg.norm(convection) + abs(weights[0])
    return float(np.linalg.norm(convection - terms @ weights) / size) if size else np.nan
