"""Loss terms that any task can use. Each takes and gives one value per sample."""

import torch
from torch import Tensor


def hinged_loss(distance: Tensor, predicted_cost: Tensor, label_cost: Tensor) -> Tensor:
    """`distance` where the label has a lower cost than the prediction, and 0 elsewhere."""
    return torch.where(label_cost < predicted_cost, distance, 0)


def monotonicity_loss(lower: Tensor, higher: Tensor) -> Tensor:
    """The penalty for a quantity that should rise from `lower` to `higher`: how far it falls."""
    return (lower - higher).relu()
