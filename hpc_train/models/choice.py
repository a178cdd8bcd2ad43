"""Building the network that the options name: one of ours, or the user's own."""

import math
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

from hpc_train.config import plugins
from hpc_train.models.amr_net import AMRNet
from hpc_train.models.blocks import channels_last, child_blocks
from hpc_train.models.network import Network, NetworkSpec
from hpc_train.models.options import NetworkOptions
from hpc_train.models.published import PublishedCoarseToFine
from hpc_train.models.spectral import Spectral
from hpc_train.models.unets import PatchedUNet, UNet
from hpc_train.util.errors import InputError


def make_network(spec: NetworkSpec, options: NetworkOptions) -> Network:
    name, published = options.model_name, options.preset == "paper"
    if plugins.is_plugin(name):
        return _UsersNetwork(spec, options)
    if name == "Spectral":
        return plugins.call(partial(Spectral, spec), "model_args", options.model_args)
    network: Network
    if name in ("UNet", "Patched_UNet"):
        network = (UNet if name == "UNet" else PatchedUNet)(spec, published=published)
    else:
        chunk_bytes = options.chunk_memory * 1e9 if name == "AMR_Net" else math.inf
        network = (PublishedCoarseToFine if published else AMRNet)(spec, chunk_bytes)
    network.to(memory_format=channels_last(len(spec.grid)))  # type: ignore[call-overload]
    return network


def check_model_args(options: NetworkOptions) -> None:
    """Refuse bad arguments of Spectral before there are data."""
    if options.model_name == "Spectral":
        with torch.device("meta"):
            make_network(NetworkSpec(1, 1, (8, 8), 1), options)


class _UsersNetwork(Network):
    def __init__(self, spec: NetworkSpec, options: NetworkOptions) -> None:
        super().__init__()
        self.levels, self._name = [spec.levels - 1], options.model_name
        self._output = (spec.outputs, *spec.grid)
        offered = {
            "in_channels": spec.inputs,
            "out_channels": spec.outputs,
            "dim": len(spec.grid),
            "grid": spec.grid,
            "padding_mode": spec.padding_mode,
            "dropout": spec.dropout,
        }
        if any(spec.periodic):  # Otherwise a class keeps its own default for that name.
            offered["periodic"] = spec.periodic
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

    def layers(self) -> dict[str, nn.Module]:
        return {name: module for name, module in self.net.named_modules() if name}
