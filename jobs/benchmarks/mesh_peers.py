"""PhysicsNeMo's Transolver and MeshGraphNet, as networks for `hpc-train --model_name`.

They need the packages in requirements.txt. They also show how to plug in a point or graph network.
"""

import os
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor, nn


def allow_torchvision() -> None:
    """PhysicsNeMo and Lightning import it, and its operators do not load beside a CPU torch."""
    if not torch.version.cuda and not hasattr(torch.ops.torchvision, "nms"):
        for name in ("nms", "qnms"):
            signature = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
            torch.library.define(f"torchvision::{name}", signature)


def physicsnemo(module: str) -> ModuleType:
    os.environ["BUILD_DOCS"] = "1"  # torch_scatter then loads without its compiled part.
    allow_torchvision()
    return import_module(f"physicsnemo.models.{module}")


class Transolver(nn.Module):
    def __init__(
        self, in_channels: int, out_channels: int, width: int = 64, depth: int = 4, slices: int = 16
    ) -> None:
        super().__init__()
        self.net = physicsnemo("transolver").Transolver(
            functional_dim=in_channels - 1,
            embedding_dim=1,
            out_dim=out_channels,
            n_layers=depth,
            n_hidden=width,
            n_head=4,
            mlp_ratio=2,
            slice_num=slices,
            use_te=False,
        )

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.net(x[..., 1:], x[..., :1])  # It joins the two again.
        return output


class MeshGraphNet(nn.Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dim: int,
        width: int = 48,
        depth: int = 3,
        neighbours: int = 4,
    ) -> None:
        super().__init__()
        self.neighbours = neighbours
        self.net = physicsnemo("meshgraphnet").MeshGraphNet(
            in_channels,
            dim + 1,
            out_channels,
            processor_size=depth,
            mlp_activation_fn="silu",
            hidden_dim_processor=width,
            hidden_dim_node_encoder=width,
            hidden_dim_edge_encoder=width,
            hidden_dim_node_decoder=width,
        )
        self._graph = import_module("torch_geometric.data").Data

    def forward(self, x: Tensor, positions: Tensor, edge_index: Tensor) -> Tensor:
        places = positions.flatten(0, 1)
        offsets = torch.asinh(10 * (places[edge_index[0]] - places[edge_index[1]]))
        edges = torch.cat([offsets, offsets.norm(dim=1, keepdim=True)], 1)
        graph = self._graph(edge_index=edge_index, num_nodes=len(places))
        output: Tensor = self.net(x.flatten(0, 1), edges, graph)
        return output.unflatten(0, x.shape[:2])
