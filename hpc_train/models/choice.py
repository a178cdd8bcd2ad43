"""The network that options name."""

import math
from collections.abc import Iterator

from torch import Tensor, nn

from hpc_train.config import plugins
from hpc_train.models.amr_net import AMRNet
from hpc_train.models.blocks import child_blocks
from hpc_train.models.network import Network, NetworkSpec
from hpc_train.models.options import NetworkOptions
from hpc_train.models.published import PublishedCoarseToFine
from hpc_train.models.unets import PatchedUNet, UNet
from hpc_train.util.errors import InputError


def make_network(shape: NetworkSpec, options: NetworkOptions) -> Network:
    name, published = options.model_name, options.preset == "paper"
    if plugins.is_plugin(name):
        return _UsersNetwork(shape, options)
    if name in ("UNet", "Patched_UNet"):
        return (UNet if name == "UNet" else PatchedUNet)(shape, published=published)
    chunk_bytes = options.chunk_memory * 1e9 if name == "AMR_Net" else math.inf
    return (PublishedCoarseToFine if published else AMRNet)(shape, chunk_bytes)


class _UsersNetwork(Network):
    def __init__(self, shape: NetworkSpec, options: NetworkOptions) -> None:
        super().__init__()
        self.levels, self._name = [shape.levels - 1], options.model_name
        self._output = (shape.outputs, *shape.grid)
        offered = {
            "in_channels": shape.inputs,
            "out_channels": shape.outputs,
            "dim": len(shape.grid),
            "grid": shape.grid,
            "padding_mode": shape.padding_mode,
            "dropout": shape.dropout,
        }
        self.net = plugins.build(self._name, "model_name", nn.Module, options.model_args, offered)

    def by_level(self, inputs: Tensor) -> Iterator[Tensor]:
        output = self.net(inputs)
        if not isinstance(output, Tensor) or output.shape[1:] != self._output:
            found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise InputError(
                f"model_name {self._name} must return a tensor of the shape "
                f"{(len(inputs), *self._output)}, and returns {found}."
            )
        yield output.float()

    def blocks(self) -> dict[str, list[nn.Parameter]]:
        return child_blocks(self.net)

    def compilable(self) -> list[nn.Module]:
        return [self.net]

    def layers(self) -> dict[str, nn.Module]:
        return {name: module for name, module in self.net.named_modules() if name}
