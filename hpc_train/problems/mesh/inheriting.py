"""With `init_from`: widening the other run's shape code to the shapes of the new training set.

A code that was measured on a few shapes is blind to the ways in which later ones differ. New
components are added with weights of 0, so the run still starts with the other run's answers.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.shared_reading import ShotReading
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.encoding import Encoding
from hpc_train.problems.mesh.features import describe_shape
from hpc_train.problems.mesh.measuring import SHOTS_FOR_SHAPES, new_components
from hpc_train.problems.mesh.mesh_set import MeshSet

_CODE_READERS = ("network.conditioning.0.weight", "scalar_head.0.weight")  # On (unit, code).


def with_new_shapes(encoding: Encoding, data: MeshSet, reading: ShotReading) -> Encoding:
    """All ranks must call it."""
    basis, train = encoding.shapes, data.splits["train"]
    if not basis.anchors:
        return encoding
    anchors = torch.tensor(basis.anchors, dtype=torch.float64)

    def described(shot: MeshShot) -> Array:
        surface = encoding.lengths.surface(shot.wall)
        return describe_shape(surface, anchors).numpy() if surface else np.array(basis.mean)

    some = train[:: -(-len(train) // SHOTS_FOR_SHAPES)]
    shapes = reading.gathered("Measuring", some, lambda shot: described(data.read(shot)))
    added = reading.comm.on_root(lambda: new_components(np.array(shapes), basis))
    return replace(encoding, shapes=replace(basis, components=[*basis.components, *added]))


def widened_weights(weights: Mapping[str, Any], theirs: Encoding, own: Encoding) -> dict[str, Any]:
    """The weights of a run with the encoding `theirs`, for the code of `own`."""
    count, widened = len(theirs.shapes.components), dict(weights)
    if own.shapes.components[:count] == theirs.shapes.components and own.layout == theirs.layout:
        added = len(own.shapes.components) - count
        for key in weights.keys() & _CODE_READERS:
            weight = weights[key]  # The shape's entries are followed only by the code's 1.
            zeros = weight.new_zeros(len(weight), added)
            widened[key] = torch.cat([weight[:, :-1], zeros, weight[:, -1:]], 1)
    return widened
