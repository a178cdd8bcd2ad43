"""Ellipsoids of length 1 in 3-D, each in a shell of six blocks (a cubed sphere)."""

import numpy as np
from polymesh import Block, graded
from scipy.spatial.transform import Rotation

RANGES = {"Re": (20, 150), "alpha": (-10, 30), "height": (0.35, 0.9), "width": (0.35, 0.9)}
# A study draws from RANGES. A single case may lie outside them, as far as these limits.
LIMITS = {"Re": (1, 500), "alpha": (-90, 90), "height": (0.25, 1), "width": (0.25, 1)}
SPLITS = {"train": 46, "val": 6, "test": 12}
REFERENCE_AREA = np.pi / 4  # The same for all shapes: the frontal area of a sphere of diameter 1.
FAR_FIELD = 8  # The mesh's radius, in body lengths.
EDGE_CELLS = 8  # Along each edge of the cube.


def mesh(Re: float, alpha: float, height: float, width: float, refine: int = 1) -> list[Block]:
    """Meshes an ellipsoid at the origin, turned nose up about z by `alpha` degrees.

    Before it is turned, its `height` is along y and its `width` along z.
    """
    # Each layer is an ellipsoid with the same foci as the body, so grid lines cross it at right
    # angles. A semi-axis of the `typical` length would grow by the layer's offset.
    layers = round(np.interp(np.log(Re), np.log(RANGES["Re"]), (20, 26)))
    offsets = graded(FAR_FIELD, 0.02 * (Re / 20) ** -0.25, layers, refine)
    body = np.array([1, height, width]) / 2
    typical = np.sqrt(height * width) / 2
    semi_axes = np.sqrt(body**2 - typical**2 + (typical + offsets[:, np.newaxis]) ** 2)

    edge = np.tan(np.linspace(-np.pi / 4, np.pi / 4, EDGE_CELLS * refine + 1))
    cube_side = np.stack(np.broadcast_arrays(1, edge[:, np.newaxis], edge), axis=-1)
    cap = cube_side / np.linalg.norm(cube_side, axis=-1, keepdims=True)
    caps = [sign * np.roll(cap, axis, axis=-1) for axis in range(3) for sign in (-1, 1)]
    turn = Rotation.from_euler("z", -alpha, degrees=True).as_matrix()
    return [Block((semi_axes[:, None, None] * cap) @ turn.T, wall="ellipsoid") for cap in caps]
