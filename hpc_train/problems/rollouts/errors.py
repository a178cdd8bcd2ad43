"""The errors of predicted states. Training, validation and `infer` all compute them here."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hpc_train.problems.rollouts.scaling import StateScaling
from hpc_train.util.quantities import NEAR_REST, Quantity

_TINY = 1e-30  # Keeps the gradient of a root finite where the error is zero.
_ROUNDING = 1e-6  # Of a scaled value, relative to its size.
_VRMSE_FLOOR = 1e-7  # The Well adds this to the variance, in physical units.


class Moments(NamedTuple):
    """Of true states: means over the live places, on `(..., channel)` and in scaled units."""

    variance: Tensor
    square: Tensor  # Of the values themselves, with their offset.


class Errors:
    """States are on `(..., channel, place)`, so their places are flattened."""

    def __init__(self, quantities: Sequence[Quantity], scaling: StateScaling, like: Tensor) -> None:
        """Its constants get the type and the device of `like`."""
        channels = range(len(scaling.scales))
        self._members = like.new_tensor(
            [[c in own.columns for own in quantities] for c in channels]
        )
        is_vector = [
            any(c in own.columns and own.is_vector for own in quantities) for c in channels
        ]
        self._is_vector = like.new_tensor(is_vector).bool()
        self._scales, self._typical = map(like.new_tensor, (scaling.scales, scaling.typical))
        self._offsets = like.new_tensor(scaling.offsets) / self._scales

    @staticmethod
    def mean_square(difference: Tensor, counts: Tensor) -> Tensor:
        """`counts` are those of the live places. The difference is 0 in all others."""
        return difference.square().sum(-1) / counts

    def moments(self, truth: Tensor, live: Tensor, counts: Tensor) -> Moments:
        mean = truth.sum(-1) / counts
        variance = self.mean_square((truth - mean[..., None]) * live, counts)
        return Moments(variance, variance + (mean + self._offsets).square())

    def relative(self, squares: Tensor, truth: Moments) -> Tensor:
        """On `(..., quantity)`: the RMS error over a vector's RMS length or a scalar's deviation.

        A state near rest is judged by the quantity's usual size.
        """
        size = (truth.square.where(self._is_vector, truth.variance) @ self._members).sqrt()
        size = torch.maximum(size, self._typical - size / NEAR_REST)
        return (squares @ self._members + _TINY).sqrt() / size

    def rel_l2(self, squares: Tensor, truth: Moments, counts: Tensor) -> Tensor:
        """Over all targets and live places, in physical units. It is NaN for a truth of 0."""
        weights = counts * (self._scales / self._scales.max()).square()
        return (
            ((squares * weights).sum(-1) / (self._sizes(truth) * weights).sum(-1))
            .sqrt()
            .nan_to_num(torch.nan, torch.nan)
        )

    def rel_l2_by_target(self, squares: Tensor, truth: Moments) -> Tensor:
        return (squares / self._sizes(truth)).sqrt().nan_to_num(torch.nan, torch.nan)

    def _sizes(self, truth: Moments) -> Tensor:
        """Scaling in float32 leaves a trace of a field that is 0, as at a start from rest."""
        return truth.square * (truth.square > _ROUNDING**2 * self._offsets.square())

    def vrmse(self, squares: Tensor, truth: Moments) -> Tensor:
        """The Well's variance-scaled RMS error of a frame, as the mean over the targets."""
        return (squares / (truth.variance + _VRMSE_FLOOR / self._scales.square())).sqrt().mean(-1)
