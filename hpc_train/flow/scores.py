"""Losses and errors, one value per sample, over fluid cells only."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

_TINY = 1e-30  # Keeps the gradient of a root finite where the error is zero.
_SMALLEST_SIZE = 0.05  # Of the spread: a sample in which a target vanishes must not take over.


class Comparison:
    """A prediction beside its truth, which is 0 in solids. Each pass over the grid is made once."""

    def __init__(self, prediction: Tensor, truth: Tensor, fluid: Tensor) -> None:
        self._truth, self._fluid = truth, fluid
        self._error = (prediction - truth).mul_(fluid)

    def loss(self, kind: str, unit: Tensor, spread: Tensor, delta: float = 0.1) -> Tensor:
        """`unit` and `spread` are each target's preprocessed unit and its training deviation."""
        cells = self._fluid.flatten(2).sum(2).clamp(min=1)
        if kind == "mae":
            return (self._error.abs().flatten(2).sum(2) / (cells * unit.flatten())).mean(1)
        if kind == "huber":
            error = (self._error / unit).flatten(2)
            each = functional.huber_loss(error, torch.zeros_like(error), "none", delta)
            return (each.sum(2) / cells).mean(1)
        squares = self._errors / cells / unit.flatten() / unit.flatten()
        if kind == "rel_l2":
            size = (self._sizes / cells).sqrt().clamp(min=_SMALLEST_SIZE * spread.flatten())
            size = size / unit.flatten()
            return ((squares + _TINY).sqrt() / torch.where(size > 0, size, 1)).mean(1)
        return squares.mean(1) if kind == "mse" else (squares.mean(1) + _TINY).sqrt()

    def relative(self) -> tuple[Tensor, Tensor]:
        """Over all targets, `(batch,)`, and per target, `(batch, target)`.

        It is NaN for a target that is zero everywhere.
        """
        errors, sizes = self._errors.detach(), self._sizes
        per_target = torch.where(sizes > 0, errors / sizes, torch.nan).sqrt()
        overall = (errors.sum(1) / sizes.sum(1)).sqrt()
        # A broken prediction must spoil the mean; NaN would be left out of it.
        return overall.nan_to_num(nan=torch.inf, posinf=torch.inf), per_target

    @cached_property
    def _errors(self) -> Tensor:
        return _squares(self._error)

    @cached_property
    def _sizes(self) -> Tensor:
        return _squares(self._truth)


def relative_l2(prediction: Tensor, truth: Tensor, fluid: Tensor) -> tuple[Tensor, Tensor]:
    return Comparison(prediction, truth, fluid).relative()


def _squares(fields: Tensor) -> Tensor:
    """Summed, for each sample and field."""
    return fields.square().flatten(2).sum(2)
