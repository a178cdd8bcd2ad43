"""What the misses of a rollout's loads are relative to."""

from collections.abc import Mapping

import numpy as np

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.encoding import Encoding
from hpc_train.problems.mesh.tensor_shot import TensorShot
from hpc_train.problems.mesh.tensor_wall import as_tensor
from hpc_train.problems.mesh.traits import miss_scales


def scales_by_frame(
    encoding: Encoding, shot: MeshShot, values: Mapping[str, Array]
) -> dict[str, Array]:
    """As `miss_scales`, for `values` with axes such as time in front."""
    if not (count := len(shot.wall)):
        return {}
    faces = encoding.layout.targets.faces
    named = {
        name: as_tensor(own).reshape(-1, count).T if name in faces else as_tensor(np.zeros(0))
        for name, own in values.items()
    }
    scales = miss_scales(encoding, TensorShot.of(shot, encoding.layout), named)
    return {name: np.reshape(np.asarray(own), values[name].shape) for name, own in scales.items()}
