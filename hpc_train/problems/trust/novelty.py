"""How new a case is to a network, judged by its embedding."""

import numpy as np
import torch
from torch import Tensor

from hpc_train.geometry.grids import Array

# Directions with less than this share of the embeddings' variance count as unexplored. With a
# larger share the estimate is too low outside the training range, and with a smaller one too high.
_RIDGE = 1e-5
_ROUNDING = 1e-4  # Embeddings that differ by this share of their size are the same.


class Novelty:
    """The posterior standard deviation of a linear model on the training cases' embeddings.

    That is a Laplace approximation of a network's last layer, with one observation per case. It is
    scaled so that 1 is usual for a new case that is drawn like the training cases.
    """

    def __init__(self, training: Array) -> None:
        count, mean = len(training), training.mean(0)
        _, spreads, directions = np.linalg.svd(training - mean, full_matrices=False)
        variance = float(spreads @ spreads)
        self._ridge = _RIDGE * variance + _ROUNDING**2 * float(mean @ mean) + 1e-30
        self._count, self._radius = count, np.sqrt((variance + self._ridge) / count)
        self._mean, self._directions, self._variances = (
            torch.from_numpy(own) for own in (mean, directions, spreads**2 + self._ridge)
        )
        leverages = self._leverage(torch.from_numpy(training)).numpy().clip(max=1 - 1e-9)
        left_out = np.sqrt(leverages / (1 - leverages))
        self._usual = float(np.median(left_out))
        self.left_out: Array = left_out / self._usual  # Of each training case, among the others.

    def __call__(self, embedding: Tensor) -> Tensor:
        return self._leverage(embedding).sqrt() / self._usual

    def features(self, embedding: Tensor) -> Array:
        """Centred, and scaled so that the training cases lie at a distance of about 1."""
        return np.asarray((embedding.detach() - self._mean).numpy() / self._radius)

    def _leverage(self, embedding: Tensor) -> Tensor:
        change = embedding - self._mean
        along = change @ self._directions.T
        rest = (change - along @ self._directions).square().sum(-1)
        return (along.square() / self._variances).sum(-1) + rest / self._ridge + 1 / self._count
