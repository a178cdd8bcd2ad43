"""Changing the stored weights of a run that has hardly been trained."""

from pathlib import Path

import torch


def rewrite_weights(folder, change):
    for path in Path(folder, "checkpoints").glob("*.pt"):
        saved = torch.load(path, weights_only=True)
        for name, weight in saved["model"].items():
            if name.startswith("network.") and weight.is_floating_point():
                change(weight)
        torch.save(saved, path)


def stir(weight):
    """Heads and residual blocks start at zero, and would hide what comes before them."""
    weight += torch.randn_like(weight) * (
        0.3 / weight[0].numel() ** 0.5 if weight.dim() > 1 else 0.01
    )
