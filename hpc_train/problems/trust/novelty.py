"""How new a case is to a network, judged by its embedding and its shape."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hpc_train.geometry.grids import Array
from hpc_train.runfiles.calibration import MeasuredCase

# Directions with less than this share of the embeddings' variance count as unexplored. With a
# larger share the estimate is too low outside the training range, and with a smaller one too high.
_RIDGE, _SHAPE_RIDGE = 1e-5, 1e-6
_ROUNDING = 1e-4  # Embeddings that differ by this share of their size are the same.
_MESH_NOISE = 1e-3  # Two meshes of one shape may differ by this share of its description.
# A shape within the training shapes' family is at most this much more novel than its embedding.
_WITHIN_FAMILY = 1.5
# A case is unfamiliar if its embedding is so many times as novel as usual, and also so many times
# as novel as nine in ten training cases are among the others.
_TIMES_USUAL, _TIMES_RARE = 7.0, 2.0
# The same for its shape. A sibling family, such as NACA sections beside Joukowski's, lies within.
_TIMES_USUAL_SHAPE = 30.0


class Leverage:
    """The posterior standard deviation of a linear model on one vector per training case.

    For embeddings, that is a Laplace approximation of the network's last layer. It is scaled so
    that 1 is usual for a new case that is drawn like the training cases, or for a change by
    `noise` of a vector's size if that is more.
    """

    def __init__(self, training: Array, ridge: float = _RIDGE, noise: float = 0.0) -> None:
        count, mean = len(training), training.mean(0)
        _, spreads, directions = np.linalg.svd(training - mean, full_matrices=False)
        variance = float(spreads @ spreads)
        self._ridge = ridge * variance + _ROUNDING**2 * float(mean @ mean) + 1e-30
        self._count, self._radius = count, np.sqrt((variance + self._ridge) / count)
        self._mean, self._directions, self._variances = (
            torch.from_numpy(own) for own in (mean, directions, spreads**2 + self._ridge)
        )
        leverages = self._leverage(torch.from_numpy(training)).numpy().clip(max=1 - 1e-9)
        left_out = np.sqrt(leverages / (1 - leverages))
        self._usual = float(max(np.median(left_out), noise * np.sqrt(mean @ mean / self._ridge)))
        self.left_out: Array = left_out / self._usual  # Of each training case, among the others.

    def __call__(self, embedding: Tensor) -> Tensor:
        return self._leverage(embedding).sqrt() / self._usual

    def features(self, embedding: Tensor) -> Array:
        """Centred, and scaled so that the training cases lie at a distance of about 1."""
        return np.asarray((embedding.detach().cpu() - self._mean).numpy() / self._radius)

    def _leverage(self, embedding: Tensor) -> Tensor:
        change = embedding - self._mean
        along = change @ self._directions.T
        rest = (change - along @ self._directions).square().sum(-1)
        return (along.square() / self._variances).sum(-1) + rest / self._ridge + 1 / self._count


class Newness(NamedTuple):
    total: Tensor  # The error is about proportional to it.
    of_embedding: Tensor
    of_shape: Tensor
    unfamiliarity: Tensor


class Novelty:
    """Of one network's cases. A batch of cases has an axis in front."""

    def __init__(self, trained: Sequence[MeasuredCase]) -> None:
        self.embeddings = Leverage(np.array([case.embedding for case in trained]))
        shapes = np.array([case.shape for case in trained])
        self._shapes = Leverage(shapes, _SHAPE_RIDGE, _MESH_NOISE) if shapes.size else None
        rare = float(np.quantile(self.embeddings.left_out, 0.9))
        self._limit = max(_TIMES_USUAL, _TIMES_RARE * rare)

    def __call__(self, embedding: Tensor, shape: Tensor) -> Newness:
        inner = self.embeddings(embedding.cpu().double())
        outer = self._shapes(shape.cpu().double()) if self._shapes else torch.zeros_like(inner)
        unseen = (outer - inner - _WITHIN_FAMILY).clamp(min=0)
        unfamiliarity = torch.maximum(inner / self._limit, outer / _TIMES_USUAL_SHAPE)
        return Newness(torch.hypot(inner, unseen), inner, outer, unfamiliarity)
