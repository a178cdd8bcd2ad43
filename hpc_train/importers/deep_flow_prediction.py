"""The airfoil files of Deep-Flow-Prediction (Thuerey, Weissenow, Prantl and Hu).

Each holds an array `a` on [channel, x, y]: free stream x and y, mask (1 in the body), p, u, v.
"""

from collections.abc import Iterator

import numpy as np

from hpc_train.datasets.shot_file import check_grid
from hpc_train.geometry.grids import Array, signed_distance
from hpc_train.importers.archives import open_member
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import ImportedShot, Source, SourceError

CREDIT = "Deep-Flow-Prediction, by Thuerey, Weissenow, Prantl and Hu"
# The grid is centred on the chord, and the flow incompressible, so these hold for any airfoil.
SYMMETRIES = {"mirror": "y", "inflow": ["u_inf", "v_inf"]}
SUFFIXES = (".npz",)
_X_START, _Y_START, _SIDE = -0.5, -1.0, 2.0
_STREAM_TOLERANCE = 1e-4  # Of the speed.
# The format's airfoils have their chord along x.
_TRANSPOSED = (
    "The body is longer along y than along x. If `a` is on [channel, y, x], swap its last two "
    "axes, since this format has x first."
)


def read(source: Source, settings: Settings) -> Iterator[ImportedShot]:
    with open_member(source.path, "a") as member:
        shape = member.shape
        if len(shape) != 3 or shape[0] != 6 or shape[1] != shape[2]:
            raise SourceError(f"'a' has the shape {shape}, not (6, N, N). Check --format.")
        check_grid(shape[1:])
        stream_x, stream_y, mask, p, u, v = member.whole().transpose(0, 2, 1)
    solid = mask > 0.5
    if solid.all() or not solid.any() or np.isnan(mask).any():
        raise SourceError("the mask must mark a body, leave some fluid, and hold no NaN.")
    notes = [_TRANSPOSED] if solid.any(axis=1).sum() > solid.any(axis=0).sum() else []
    u_inf, v_inf = _free_stream(stream_x, stream_y, solid, notes)
    spacing = _SIDE / len(mask)
    inputs = {"SDF": signed_distance(solid) * spacing}
    inputs |= {"u_inf": np.full(mask.shape, u_inf), "v_inf": np.full(mask.shape, v_inf)}
    steps = spacing * np.arange(len(mask))
    coordinates = {"y": _Y_START + steps, "x": _X_START + steps}
    yield ImportedShot.of(inputs, {"u": u, "v": v, "p": p}, coordinates=coordinates, notes=notes)


def _free_stream(
    along_x: Array, along_y: Array, solid: Array, notes: list[str]
) -> tuple[float, float]:
    """The free stream, which the format repeats in each fluid cell, with 0 in the body."""
    in_fluid = np.stack([along_x[~solid], along_y[~solid]])
    size = np.abs(in_fluid).max()
    if size == 0:
        fault = "is 0 in the fluid"
        if along_x[solid].any() or along_y[solid].any():
            fault += " and has its value inside the body"
    elif not np.ptp(in_fluid, axis=1).max() <= _STREAM_TOLERANCE * size:
        fault = "varies or is NaN in the fluid"
    else:
        return float(np.median(in_fluid[0])), float(np.median(in_fluid[1]))
    raise SourceError(
        f"its free stream (channels 0 and 1) {fault}, unlike this format's, which has one value "
        "in all fluid cells. Rewrite those channels, or save named arrays for --format npz. "
        f"{' '.join(notes)}".rstrip()
    )
