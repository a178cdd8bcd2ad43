"""neuraloperator's FNO and PhysicsNeMo's networks for 2-D grids, for `hpc-train --model_name`.

They need the packages in requirements.txt. Like our own networks, the convolutional ones keep their
channels last, and wrap round the periodic axes.
"""

from functools import partial
from typing import Any

import torch
from torch import nn

from hpc_train.geometry.grids import Periodic
from hpc_train.models.wrapping import wrapped
from jobs.benchmarks.mesh_peers import physicsnemo


def neuraloperator_fno(
    in_channels: int, out_channels: int, modes: int = 16, width: int = 24
) -> nn.Module:
    from neuralop.models import FNO

    model: nn.Module = FNO(
        n_modes=(modes, modes),
        hidden_channels=width,
        in_channels=in_channels,
        out_channels=out_channels,
    )
    return model


def fno(
    in_channels: int,
    out_channels: int,
    modes: int = 16,
    width: int = 16,
    periodic: Periodic = (False, False),
) -> nn.Module:
    padding = [0 if wraps else 8 for wraps in periodic]
    model: nn.Module = physicsnemo("fno").FNO(
        in_channels, out_channels, latent_channels=width, num_fno_modes=modes, padding=padding
    )
    return model


def pix2pix(
    in_channels: int,
    out_channels: int,
    width: int = 8,
    levels: int = 3,
    blocks: int = 3,
    periodic: Periodic = (False, False),
) -> nn.Module:
    model = physicsnemo("pix2pix").Pix2Pix(
        in_channels, out_channels, 2, width, levels, levels, blocks, "gelu", padding_type="zero"
    )
    return _like_ours(model, periodic)


def pix2pix_unet(
    in_channels: int,
    out_channels: int,
    width: int = 16,
    levels: int = 5,
    norm: str = "group",
    periodic: Periodic = (False, False),
) -> nn.Module:
    norm_layer = {"batch": nn.BatchNorm2d, "group": partial(nn.GroupNorm, 1)}[norm]
    model = physicsnemo("pix2pix").Pix2PixUnet(in_channels, out_channels, levels, width, norm_layer)
    del model.netG.model.model[-1]  # Its final tanh suits images, and could not reach the targets.
    return _like_ours(model, periodic)


def _like_ours(model: Any, periodic: Periodic) -> nn.Module:
    def wrap(layer: nn.Module, cells: int) -> None:
        layer.register_forward_pre_hook(lambda _, given: wrapped(given[0], periodic, cells))

    def on_periodic_axes(padding: Any, cells: int) -> Any:
        return tuple(cells if wraps else own for own, wraps in zip(padding, periodic, strict=True))

    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            wrap(layer, int(layer.padding[0]))
            layer.padding = on_periodic_axes(layer.padding, 0)
        elif isinstance(layer, nn.ConvTranspose2d):  # Its padding is what it cuts off.
            wrap(layer, 1)
            layer.padding = on_periodic_axes(layer.padding, int(layer.padding[0]) + layer.stride[0])
        elif isinstance(layer, nn.ReflectionPad2d):
            wrap(layer, layer.padding[0])
            y, x = on_periodic_axes(layer.padding[:2], 0)
            layer.padding = (x, x, y, y)
    converted: nn.Module = model.to(memory_format=torch.channels_last)
    return converted
