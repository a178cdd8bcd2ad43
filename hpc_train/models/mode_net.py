"""ModeNet, which advances the coefficients of a flow's modes by one step in time."""

import torch
from torch import Tensor, nn

from hpc_train.models.blocks import mark_output, start_at_zero
from hpc_train.models.mesh_net import GatedLayer


class ModeNet(nn.Module):
    """Gated residual layers beside a linear map, with biases that are linear in the case's code.

    The code has no weight at first, so the answer depends on the code no more than the data demand.
    """

    def __init__(self, inputs: int, code_size: int, outputs: int, width: int, depth: int) -> None:
        super().__init__()
        if min(width, depth) < 1:
            raise ValueError("width and depth must be 1 or more")
        self.conditioning = nn.Linear(code_size, width * (1 + 2 * depth))
        self.stem = nn.Linear(inputs, width, bias=False)
        self.layers = nn.ModuleList(GatedLayer(width) for _ in range(depth))
        self.head = nn.Linear(width + inputs, outputs)
        nn.init.zeros_(self.conditioning.weight)
        start_at_zero(self.head)
        for layer in (self.conditioning, self.head):
            mark_output(layer)

    def forward(self, coefficients: Tensor, code: Tensor) -> Tensor:
        """From `(case, input)` and `(case, code)` to `(case, output)`."""
        first, *biases = self.conditioning(code).split(self.stem.out_features, -1)
        hidden = self.stem(coefficients) + first
        for number, layer in enumerate(self.layers):
            hidden = layer(hidden, *biases[2 * number : 2 * number + 2])
        change: Tensor = self.head(torch.cat([hidden, coefficients.to(hidden.dtype)], -1))
        return change
