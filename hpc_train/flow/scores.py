"""Losses and errors, one value per sample, over fluid cells only."""

import torch
from torch import Tensor
from torch.nn import functional

_TINY = 1e-30  # Keeps the gradient of a root finite where the error is zero.
_SMALLEST_SIZE = 0.05  # Of the spread: a sample in which a target vanishes must not take over.


def sample_loss(
    kind: str,
    prediction: Tensor,
    truth: Tensor,
    fluid: Tensor,
    unit: Tensor,
    spread: Tensor,
    delta: float = 0.1,
) -> Tensor:
    """`unit` and `spread` are each target's preprocessed unit and its training deviation.

    `truth` is 0 in solids.
    """
    error = ((prediction - truth) * (fluid / unit)).flatten(2)
    cells = fluid.flatten(2).sum(2).clamp(min=1)
    if kind == "mae":
        return (error.abs().sum(2) / cells).mean(1)
    if kind == "huber":
        each = functional.huber_loss(error, torch.zeros_like(error), "none", delta)
        return (each.sum(2) / cells).mean(1)
    squares = error.square().sum(2) / cells
    if kind == "rel_l2":
        size = (truth.square().flatten(2).sum(2) / cells).sqrt()
        size = size.clamp(min=_SMALLEST_SIZE * spread.flatten()) / unit.flatten()
        return ((squares + _TINY).sqrt() / torch.where(size > 0, size, 1)).mean(1)
    return squares.mean(1) if kind == "mse" else (squares.mean(1) + _TINY).sqrt()


def relative_l2(prediction: Tensor, truth: Tensor, fluid: Tensor) -> tuple[Tensor, Tensor]:
    """Over all targets, `(batch,)`, and per target, `(batch, target)`.

    It is NaN for a target that is zero everywhere.
    """
    error = ((prediction - truth) * fluid).square().flatten(2).sum(2)
    size = truth.square().flatten(2).sum(2)
    per_target = torch.where(size > 0, error / size, torch.nan).sqrt()
    overall = (error.sum(1) / size.sum(1)).sqrt()
    # A broken prediction must spoil the mean; NaN would be left out of it.
    return overall.nan_to_num(nan=torch.inf, posinf=torch.inf), per_target
