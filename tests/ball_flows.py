"""Flows round a ball in a box of 2 x 3, which are known at any resolution."""

import numpy as np
from support import write_h5


def ball_flow(seed, cells, *, dim=2, has_coordinates=True):
    """`cells` is the count along y. `p` has a large offset, and `Cd` is one number."""
    sides = dict(zip("zyx"[-dim:], (2, 2, 3)[-dim:], strict=True))
    lines = {a: (np.arange(cells * n // 2) + 0.5) * 2 / cells - n / 2 for a, n in sides.items()}
    centre = np.random.default_rng(seed).uniform(-0.25, 0.25, dim)
    axes = np.meshgrid(*lines.values(), indexing="ij")
    *_, y, x = offsets = [axis - at for axis, at in zip(axes, centre, strict=True)]
    sdf = np.sqrt(sum(offset**2 for offset in offsets)) - 0.45
    wall, fluid = np.tanh(2 * sdf.clip(0)), sdf > 0
    fields = {"SDF": sdf, "u": wall, "v": wall * y / 2, "p": (1e5 + x) * fluid}
    return (
        fields | {"Cd": 1 + centre[0], "Re": 10.0 + seed % 7} | (lines if has_coordinates else {})
    )


def write_flows(folder, seeds, cells, change=dict, **settings):
    for seed in seeds:
        write_h5(folder / f"shot{cells}_{seed}.h5", change(ball_flow(seed, cells, **settings)))
    return folder
