"""`Modes`: all that a run has measured on its training trajectories."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch

from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.encoding import Encoding
from hpc_train.problems.mesh.model import ENCODING
from hpc_train.problems.mesh.unsteady.anchors import Places
from hpc_train.problems.mesh.unsteady.reading import live_places
from hpc_train.runfiles.stored import to_stored
from hpc_train.training.checkpoint import Checkpoint

_ARRAYS = "mesh_modes"  # The entry of a checkpoint.


@dataclass(frozen=True)
class Modes:
    """Values are normalised: scaled as `encoding.targets` says, which follows the parameters.

    An entry is one channel at one anchor where that is live, in the order of `live`.
    """

    encoding: Encoding
    point_anchors: Array
    face_anchors: Array
    mean: Array  # On `(entry,)`.
    shapes: Array  # On `(mode, entry)`. A state is the mean plus its coefficients times these.
    weights: Array  # By channel: of the inner product in which the shapes are orthonormal.
    sizes: Array  # By mode: the RMS of its coefficient. The first is 1.
    held_share: Array  # One number: how much of the frames' variance the modes hold.
    # The code times these is the logarithm of a step's usual change, over the case's fluctuation.
    pace: Array
    # The principal components of the input fields at the anchors, which join a case's code.
    input_mean: Array
    input_shapes: Array
    is_exact: Array  # One flag: whether every place of the training meshes is an anchor.

    @property
    def anchors(self) -> Places:
        return self.point_anchors, self.face_anchors

    @property
    def live(self) -> Array:
        return live_places(tuple(map(len, self.anchors)), self.encoding.layout)

    def on_anchors(self, entries: Array) -> Array:
        """From `(..., entry)` to `(..., channel, anchor)`."""
        values = np.zeros((*entries.shape[:-1], *self.live.shape), np.float32)
        values[..., self.live] = entries
        return values

    def stored(self) -> dict[str, Any]:
        arrays = {name: torch.tensor(getattr(self, name)) for name in _ARRAY_NAMES}
        return {ENCODING: to_stored(self.encoding), _ARRAYS: arrays}

    @classmethod
    def of_run(cls, saved: Checkpoint) -> Self:
        arrays = (saved.entries[_ARRAYS][name].numpy() for name in _ARRAY_NAMES)
        return cls(saved.read(ENCODING, Encoding), *arrays)


_ARRAY_NAMES = [own.name for own in fields(Modes)][1:]
