"""A network, a monitor and a hook, as jobs/own_parts.yaml names them."""

from typing import Any

import torch
from torch import nn

from hpc_train import Hook, Monitor


class Dilated(nn.Sequential):
    """Convolutions whose reach doubles from layer to layer."""

    def __init__(self, in_channels: int, out_channels: int, dim: int, width: int = 32) -> None:
        convolution = nn.Conv2d if dim == 2 else nn.Conv3d
        layers: list[nn.Module] = [convolution(in_channels, width, 1)]
        for reach in (1, 2, 4, 8, 16, 32):
            layers += [convolution(width, width, 3, padding=reach, dilation=reach), nn.GELU()]
        super().__init__(*layers, convolution(width, out_channels, 1))


class WeightNorm(Monitor):
    def measure(self, view: Any) -> dict[str, float]:
        norms = torch.stack([weight.norm() for weight in view.task.model.parameters()])
        return {"weight_norm": float(norms.norm())}


class StopBelow(Hook):
    """Stops the run, resumably, after a step with so low a loss."""

    def __init__(self, loss: float) -> None:
        self.limit, self.reached = loss, False

    def on_step(self, view: Any, loss: float) -> None:
        self.reached = loss < self.limit

    def wants_stop(self, at: Any) -> str | None:
        return f"the loss is below {self.limit}" if self.reached else None
