"""Losses and errors, one value per sample, over fluid cells only."""

import torch
from torch import Tensor

from hpc_train.config.options import LossType

_TINY = 1e-30  # Keeps the gradient of a root finite where the error is zero.


def sample_loss(
    kind: LossType, prediction: Tensor, truth: Tensor, fluid: Tensor, unit: Tensor
) -> Tensor:
    """In preprocessed units, of which `unit` gives each target's size. `truth` is 0 in solids."""
    error = ((prediction - truth) * (fluid / unit)).flatten(1)
    count = (fluid.flatten(1).sum(1) * truth.shape[1]).clamp(min=1)
    if kind == "mae_loss":
        return error.abs().sum(1) / count
    squares = error.square().sum(1)
    if kind == "mse_loss":
        return squares / count
    if kind == "rel_l2_loss":
        size = (truth / unit).square().flatten(1).sum(1)
        count = torch.where(size > 0, size, count)
    return (squares / count + _TINY).sqrt()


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
