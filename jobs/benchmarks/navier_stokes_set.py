"""Makes the first Navier-Stokes data set of the FNO paper (Li and others, 2021).

    python -m jobs.benchmarks.navier_stokes_set DATA

The vorticity on the unit torus, on 64 x 64 points at t = 1 to 50, with a viscosity of 1e-3 and the
forcing 0.1 (sin + cos)(2 pi (x + y)). The solver is pseudo-spectral, with the 2/3 rule, an
integrating factor for the viscosity, and the classical Runge-Kutta method.
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from torch import Tensor
from torch.fft import irfft2, rfft2

CELLS, FRAMES, VISCOSITY = 64, 50, 1e-3
_SOLVED_TOGETHER = 10  # Their arrays still fit in the cache.


def random_vorticity(seed: list[int], cells: int = CELLS) -> Tensor:
    """A Gaussian field of zero mean, with the paper's spectrum."""
    numbers = np.fft.fftfreq(cells, 1 / cells)
    squares = numbers[:, None] ** 2 + numbers**2
    amplitudes = math.sqrt(2) * 7**1.5 * (4 * np.pi**2 * squares + 49) ** -1.25 * (squares > 0)
    real, imaginary = np.random.default_rng(seed).standard_normal((2, cells, cells))
    field = np.fft.ifft2(amplitudes * (real + 1j * imaginary), norm="forward").real
    return torch.from_numpy(field)


def solve(vorticity: Tensor, frames: int = FRAMES, steps_per_frame: int = 10) -> Iterator[Tensor]:
    """The vorticity on (..., y, x) at t = 1, 2 and so on, in the precision of the start."""
    cells, kind, step = vorticity.shape[-1], vorticity.dtype, 1 / steps_per_frame
    ky = 2 * math.pi * torch.fft.fftfreq(cells, 1 / cells, dtype=kind)[:, None]
    kx = 2 * math.pi * torch.fft.rfftfreq(cells, 1 / cells, dtype=kind)
    squares = kx**2 + ky**2
    kept = torch.maximum(kx, ky.abs()) <= 2 * math.pi * cells / 3
    to_u, to_v = (1j * k * kept / squares.clamp(min=1) for k in (ky, -kx))
    positions = torch.arange(cells, dtype=kind) / cells
    phase = 2 * math.pi * (positions[:, None] + positions)
    forcing = rfft2(0.1 * (phase.sin() + phase.cos()))
    # The advection, as derivatives of products of the velocity. This form needs the fewest FFTs.
    of_product, of_squares, decay = (
        factor.to(forcing.dtype)
        for factor in (
            (kx**2 - ky**2) * kept,
            kx * ky * kept,
            (-VISCOSITY * squares * step / 2).exp(),
        )
    )

    def rate(state: Tensor) -> Tensor:
        u, v = irfft2(to_u * state), irfft2(to_v * state)
        return forcing + of_product * rfft2(u * v) + of_squares * rfft2(v * v - u * u)

    state = rfft2(vorticity)
    for _ in range(frames):
        for _ in range(steps_per_frame):
            state, first = decay * state, decay * rate(state)
            second = rate(state + step / 2 * first)
            third = rate(state + step / 2 * second)
            fourth = rate(decay * (state + step * third))
            state = decay * (state + step / 6 * (first + 2 * (second + third))) + step / 6 * fourth
        yield irfft2(state)


def write_set(folder: Path, counts: dict[str, int]) -> None:
    positions = np.arange(CELLS) / CELLS
    coordinates = {"time": np.arange(1.0, FRAMES + 1), "y": positions, "x": positions}
    for number, (split, count) in enumerate(counts.items()):
        starts = torch.stack([random_vorticity([number, n]) for n in range(count)]).float()
        solved = [torch.stack([*solve(some)], 1) for some in starts.split(_SOLVED_TOGETHER)]
        fields = {"vorticity": (("sample", *coordinates), torch.cat(solved).numpy())}
        (folder / split).mkdir(parents=True)
        xr.Dataset(fields, coordinates).to_netcdf(folder / split / f"{split}.nc")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    counts = {"train": 1000, "val": 40, "test": 200}
    for split, count in counts.items():
        parser.add_argument(f"--{split}", type=int, default=count)
    arguments = parser.parse_args()
    write_set(arguments.data, {split: getattr(arguments, split) for split in counts})


if __name__ == "__main__":
    main()
