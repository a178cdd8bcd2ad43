"""MeshNet, the built-in network for meshes. It treats each point alone, given its case's code."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hpc_train.models.blocks import mark_output, start_at_zero


class MeshNet(nn.Module):
    """Gated residual layers, whose biases and output gains a small network computes from the code.

    No point sees another, so the answer depends neither on their order nor on their number.
    """

    def __init__(
        self, in_channels: int, code_size: int, out_channels: int, width: int = 64, depth: int = 4
    ) -> None:
        super().__init__()
        if min(width, depth) < 1:
            raise ValueError("width and depth must be 1 or more")
        self.conditioning = nn.Sequential(
            nn.Linear(code_size, width), nn.SiLU(), nn.Linear(width, width * (1 + 2 * depth))
        )
        self.gains = nn.Linear(width, out_channels)
        self.stem = nn.Linear(in_channels, width, bias=False)
        self.layers = nn.ModuleList(GatedLayer(width) for _ in range(depth))
        self.head = nn.Linear(width, out_channels)
        for output in (self.gains, self.head):
            start_at_zero(output)
            mark_output(output)

    def forward(self, features: Tensor, code: Tensor) -> Tensor:
        """From `(case, point, feature)` and `(case, code)` to `(case, point, output)`."""
        hidden, case = self.hidden(features, code)
        return torch.mul(self.head(hidden), self.gains(case).exp())

    def hidden(self, features: Tensor, code: Tensor) -> tuple[Tensor, Tensor]:
        """The last hidden layers: that of each point, and that of each case."""
        case = self.conditioning[:2](code)[:, None]
        first, *biases = self.conditioning[2](case).split(self.stem.out_features, -1)
        hidden = self.stem(features) + first
        for number, layer in enumerate(self.layers):
            hidden = layer(hidden, *biases[2 * number : 2 * number + 2])
        return hidden, case


class GatedLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate, self.value, self.out = (nn.Linear(width, width, bias=False) for _ in range(3))

    def forward(self, hidden: Tensor, gate_bias: Tensor, value_bias: Tensor) -> Tensor:
        gate = functional.silu(self.gate(hidden) + gate_bias)
        return torch.add(hidden, self.out(gate * (self.value(hidden) + value_bias)))
