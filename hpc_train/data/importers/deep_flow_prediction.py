"""The airfoil files of Deep-Flow-Prediction (Thuerey, Weissenow, Prantl and Hu).

Each holds an array `a` on [channel, x, y]: free stream x and y, mask (1 in the body), p, u, v.
"""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from hpc_train.data.distance import signed_distance
from hpc_train.data.grids import Array
from hpc_train.data.writer import write_plain
from hpc_train.errors import InputError

SUFFIX = ".npz"
MANIFEST = {
    "inputs": ["SDF", "u_inf", "v_inf"],
    "targets": ["u", "v", "p"],
    "source": "Deep-Flow-Prediction, by Thuerey, Weissenow, Prantl and Hu",
}
_X_START, _Y_START, _SIDE = -0.5, -1.0, 2.0
_MAX_BYTES = 2**30


def convert(source: Path, shot: Path) -> None:
    stream_x, stream_y, mask, p, u, v = _load(source).transpose(0, 2, 1)
    solid = mask > 0.5
    if solid.all() or not solid.any():
        raise InputError(f"{source}: the mask must mark a body, and leave some fluid.")
    spacing = _SIDE / len(mask)
    fields = {
        "SDF": signed_distance(solid) * spacing,
        # The source zeroes the free stream inside the body; it is one value for the whole shot.
        "u_inf": np.full(mask.shape, np.median(stream_x[~solid])),
        "v_inf": np.full(mask.shape, np.median(stream_y[~solid])),
        "u": u * ~solid,
        "v": v * ~solid,
        "p": p * ~solid,
    }
    steps = spacing * np.arange(len(mask))
    coordinates = {"y": _Y_START + steps, "x": _X_START + steps}
    write_plain(shot, fields, coordinates, {"source": source.name})


def _load(source: Path) -> Array:
    try:
        with zipfile.ZipFile(source) as archive:
            if archive.getinfo("a.npy").file_size > _MAX_BYTES:
                raise InputError(f"{source}: its array is larger than the limit of 1 GiB.")
            with archive.open("a.npy") as member:
                channels: Array = np.lib.format.read_array(member, allow_pickle=False)
    except KeyError:
        raise InputError(f"{source} has no array named 'a'.") from None
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{source} cannot be read as an .npz file: {error}.") from None
    if channels.ndim != 3 or channels.shape[0] != 6 or channels.shape[1] != channels.shape[2]:
        raise InputError(f"{source}: 'a' has the shape {channels.shape}, not (6, N, N).")
    if channels.dtype.kind != "f" or not np.isfinite(channels).all():
        raise InputError(f"{source}: 'a' must hold finite floating-point numbers, and no NaN.")
    return channels
