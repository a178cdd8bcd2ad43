"""The airfoil files of Deep-Flow-Prediction (Thuerey, Weissenow, Prantl and Hu).

Each holds an array `a` on [channel, x, y]: free stream x and y, mask (1 in the body), p, u, v.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpc_train.data.distance import signed_distance
from hpc_train.data.importers.archives import open_member
from hpc_train.data.importers.limits import check_grid
from hpc_train.data.importers.samples import Sample, Source, SourceError, files
from hpc_train.data.importers.settings import Settings

CREDIT = "Deep-Flow-Prediction, by Thuerey, Weissenow, Prantl and Hu"
SUFFIXES: tuple[str, ...] = (".npz",)
_X_START, _Y_START, _SIDE = -0.5, -1.0, 2.0


def find(place: Path, settings: Settings) -> list[Source]:
    return files(place, SUFFIXES)


def read(source: Source, settings: Settings) -> Iterator[Sample]:
    with open_member(source.path, "a") as member:
        shape = member.shape
        if len(shape) != 3 or shape[0] != 6 or shape[1] != shape[2]:
            raise SourceError(f"'a' has the shape {shape}, not (6, N, N). Check --format.")
        check_grid(shape[1:])
        stream_x, stream_y, mask, p, u, v = member.whole().transpose(0, 2, 1)
    solid = mask > 0.5
    if solid.all() or not solid.any() or np.isnan(mask).any():
        raise SourceError("the mask must mark a body, leave some fluid, and hold no NaN.")
    spacing = _SIDE / len(mask)
    fields = {
        "SDF": signed_distance(solid) * spacing,
        # The source zeroes the free stream inside the body; it is one value for the whole shot.
        "u_inf": np.full(mask.shape, np.median(stream_x[~solid])),
        "v_inf": np.full(mask.shape, np.median(stream_y[~solid])),
        "u": u,
        "v": v,
        "p": p,
    }
    steps = spacing * np.arange(len(mask))
    coordinates = {"y": _Y_START + steps, "x": _X_START + steps}
    yield Sample(fields, ["SDF", "u_inf", "v_inf"], ["u", "v", "p"], coordinates)
