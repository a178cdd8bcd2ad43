"""What the error estimate sees of a trajectory on a grid. It works for any network."""

import torch
from torch import Tensor
from torch.nn import functional

from hpc_train.datasets.layout import SDF
from hpc_train.geometry.body_measures import measure_on_grid
from hpc_train.problems.rollouts.space import LIVE, Case
from hpc_train.problems.trust.traits import Traits
from hpc_train.problems.unsteady.encoding import INPUTS, GridEncoding

BODY = "body's "
_BLOCKS = {2: 8, 3: 4}  # Per side, by the dimension.
_OF_BODY = {"length": "length", "width": "width"} | {axis: f"place in {axis}" for axis in "xyz"}


def traits_of(encoding: GridEncoding, case: Case, fields: Tensor) -> Traits:
    """`fields` are the inputs as the network gets them, on `(channel, *grid)`."""
    dim = encoding.layout.dim
    pool = functional.adaptive_avg_pool2d if dim == 2 else functional.adaptive_avg_pool3d
    embedding = (
        pool(fields.cpu().double(), _BLOCKS[dim]).flatten() if len(fields) else torch.ones(1)
    )
    return Traits(embedding, _measures(encoding, case))


def _measures(encoding: GridEncoding, case: Case) -> dict[str, float]:
    layout, found = encoding.layout, {}
    for name, field, centre in zip(layout.given, case[INPUTS], encoding.centres, strict=True):
        if name in encoding.parameters:
            found[name] = centre + float(field[case[LIVE][0]].mean(dtype=float))
        elif name == SDF:
            body = measure_on_grid(field, list(encoding.frame.coordinates(layout.grid).values()))
            found |= {BODY + text: body[own] for own, text in _OF_BODY.items() if own in body}
    return found
