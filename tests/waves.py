"""Small trajectories with a known answer: waves that travel along x."""

from pathlib import Path

import numpy as np
import xarray as xr

STEP, FREQUENCY = 0.25, 0.5  # So a period has 8 frames.
SMALL = {"model_name": "Spectral", "model_args": "width=16,depth=2", "periodic": "x,y"}


def waves(seed, frames=20, grid=(16, 16), walls=False, first_time=0.0):
    random = np.random.default_rng(seed)
    axes = {name: np.arange(n) / n for name, n in zip("zyx"[-len(grid) :], grid, strict=True)}
    times = first_time + STEP * np.arange(frames)
    t, *_, y, x = np.meshgrid(times, *axes.values(), indexing="ij")
    size, shift = random.uniform(0.2, 0.4), random.uniform(0, 1)
    phase = 2 * np.pi * (x - FREQUENCY * t + shift)
    fields = {
        "u": 1 + size * np.sin(phase) * np.sin(2 * np.pi * y),
        "v": 0.1 + size * np.cos(phase) * np.cos(2 * np.pi * y),
        "p": 1e5 + size * np.sin(phase),
    }
    distance = np.hypot(x[0] - 0.3 - 0.2 * shift, y[0] - 0.4) - 0.12
    fluid = distance > 0 if walls else True
    own = {name: (("time", *axes), values * fluid) for name, values in fields.items()}
    own |= {"size": size} | ({"SDF": (tuple(axes), distance)} if walls else {})
    attributes = {"reference_length": 0.5, "reference_speed": 2.0}
    return xr.Dataset(own, {"time": times, **axes}, attributes)


def wave_set(folder, lengths=None, **settings):
    """`lengths` has each split's frame counts, under "" for a set without split folders."""
    lengths = lengths or {"train": [20, 14, 20, 9], "val": [20, 12], "test": [30, 26]}
    seeds = iter(range(1000))
    for split, counts in lengths.items():
        (Path(folder) / split).mkdir(parents=True, exist_ok=True)
        for frames in counts:
            seed = next(seeds)
            waves(seed, frames, **settings).to_netcdf(Path(folder) / split / f"flow{seed}.nc")
    return Path(folder)
