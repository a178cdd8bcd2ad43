"""A user's own point or graph network, behind the interface of the built-in one."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hpc_train.config import plugins
from hpc_train.util.errors import InputError

_NEIGHBOURS = 8


class OwnNetwork(nn.Module):
    """The class is offered `in_channels`, `out_channels` and `dim`.

    Its `forward` gets `(case, point, in_channels)` and gives `(case, point, out_channels)`. If it
    takes them, it also gets `positions` on `(case, point, axis)`, and `edge_index`: for each point,
    edges from its nearest neighbours, on `(2, edge)`, with all cases' points numbered in turn.
    """

    def __init__(
        self, name: str, arguments: Mapping[str, Any] | None, inputs: int, outputs: int, dim: int
    ) -> None:
        super().__init__()
        offered = {"in_channels": inputs, "out_channels": outputs, "dim": dim}
        self.net = plugins.build(name, "model_name", nn.Module, arguments, offered)
        self._name, self._outputs = name, outputs
        self._takes = set(inspect.signature(self.net.forward).parameters)

    def forward(self, features: Tensor, code: Tensor, positions: Tensor) -> Tensor:
        inputs = torch.cat([features, code[:, None].expand(-1, features.shape[1], -1)], -1)
        extra = {"positions": positions} if "positions" in self._takes else {}
        if "edge_index" in self._takes:
            extra["edge_index"] = _edges(positions, getattr(self.net, "neighbours", _NEIGHBOURS))
        output, wanted = self.net(inputs, **extra), (*inputs.shape[:2], self._outputs)
        if not isinstance(output, Tensor) or output.shape != wanted:
            found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise InputError(
                f"model_name {self._name} gives {found} for an input of {tuple(inputs.shape)}. On "
                f"meshes it must give a tensor of (case, point, out_channels), here {wanted}."
            )
        return output


def _edges(positions: Tensor, neighbours: int) -> Tensor:
    cases, count, _ = positions.shape
    # In float32, the distances between the cells of a boundary layer would be lost in rounding.
    distances = torch.cdist(positions.double(), positions.double())
    nearest = distances.topk(min(neighbours + 1, count), largest=False).indices[..., 1:]
    own = torch.arange(cases * count, device=positions.device).view(cases, count, 1)
    return torch.stack([(nearest + own[:, :1]).flatten(), own.expand_as(nearest).flatten()])
