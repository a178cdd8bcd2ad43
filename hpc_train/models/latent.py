"""Reading a layer's output as a latent vector of fixed length, for `embed`."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hpc_train.models.network import CoarseToFine, Network
from hpc_train.util.errors import InputError, suggest

MAX_FEATURES = 8192
_BINS = 4  # Pooling bins per side. One mean over the domain would lose the obstacles' positions.


def choose_layer(network: Network, wanted: str | None, dim: int, run: Callable[[], object]) -> str:
    """The name of the layer to read. `run` passes one sample through the network."""
    layers = network.layers()
    shapes: dict[str, torch.Size] = {}
    with _forward_hooks(layers, lambda name, output: shapes.update({name: output.shape})):
        run()
    if not shapes:
        raise InputError(
            "The network calls no module that returns a tensor, so it has no layer to read. Build "
            "it from torch.nn modules."
        )
    if wanted is None:
        known = network.bottleneck()
        return next((n for n in shapes if layers[n] is known), None) or _coarsest(shapes, dim)
    if wanted not in shapes:
        fault = "gives no tensor in a forward pass" if wanted in layers else "is no module"
        listing = "".join(f"\n  {name}  {tuple(shapes[name])}" for name in layers if name in shapes)
        raise InputError(
            f"--layer: '{wanted}' {fault}.{suggest(wanted, shapes)} The modules, with their "
            f"output for one sample:{listing}"
        )
    return wanted


@contextmanager
def reading_latents(network: Network, layer: str, dim: int) -> Iterator[Callable[[], Tensor]]:
    """Yield a function that gives the last pass's vector. A pass must be of one sample."""
    last: dict[str, Tensor] = {}

    def take() -> Tensor:
        if not last:
            raise InputError(f"The network skips {layer} for some samples. Choose another --layer.")
        return last.pop(layer)

    def keep(name: str, output: Tensor) -> None:
        last[name] = _vector(output, dim)

    module = network.layers()[layer]
    with ExitStack() as stack:
        if isinstance(network, CoarseToFine) and module in set(network.enhancers.modules()):
            # Run in chunks, an enhancer would give overlapping windows that depend on their size.
            stack.callback(setattr, network, "chunk_bytes", network.chunk_bytes)
            network.chunk_bytes = math.inf
        stack.enter_context(_forward_hooks({layer: module}, keep))
        yield take


def _vector(output: Tensor, dim: int) -> Tensor:
    values = output.to(torch.float32, copy=True)  # The next layer may work in place.
    if values.dim() == dim + 2:
        maps = values.shape[0] * values.shape[1]  # The batch axis holds the patches, if any.
        pool = functional.adaptive_avg_pool2d if dim == 2 else functional.adaptive_avg_pool3d
        for most in range(_BINS, 0, -1):
            bins: Any = tuple(min(most, side) for side in values.shape[2:])
            if maps * math.prod(bins) <= MAX_FEATURES:
                break
        values = pool(values.contiguous(), bins)
    if values.numel() > MAX_FEATURES:
        values = functional.adaptive_avg_pool1d(values.reshape(1, -1), MAX_FEATURES)
    return values.flatten()


def _coarsest(shapes: Mapping[str, torch.Size], dim: int) -> str:
    """The middle one of the feature maps with the fewest cells, or of the smallest outputs."""
    cells = {name: math.prod(s[2:]) for name, s in shapes.items() if len(s) == dim + 2}
    # A feature map of one cell is usually a gate, as in squeeze-and-excitation, not the main path.
    sizes = {name: count for name, count in cells.items() if count > 1}
    sizes = sizes or {name: shape.numel() for name, shape in shapes.items()}
    least = min(sizes.values())
    names = [name for name, size in sizes.items() if size == least]
    return names[(len(names) - 1) // 2]


@contextmanager
def _forward_hooks(
    layers: Mapping[str, nn.Module], on_output: Callable[[str, Tensor], None]
) -> Iterator[None]:
    def hook(name: str, module: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, tuple | list) and output:  # From attention or recurrent layers.
            output = output[0]
        if isinstance(output, Tensor) and output.numel():
            on_output(name, output.abs() if output.is_complex() else output)

    with ExitStack() as stack:
        for name, module in layers.items():
            if not isinstance(module, torch.jit.ScriptModule):  # TorchScript allows no hooks.
                stack.enter_context(module.register_forward_hook(partial(hook, name)))
        yield
