"""Tracing a surrogate, or an ensemble of them, into a graph whose batch size is free."""

import io
import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.overrides import TorchFunctionMode

from hpc_train.models.network import CoarseToFine
from hpc_train.problems.steady.model import Surrogate

# torch 2.6 refuses an unbounded size, which might equal the number that marks a slice's end.
# `Dim.AUTO` avoids that too, but it accepts a model that is right for some batch sizes only.
_MAX_BATCH = 2**31 - 1


class InFloat32(nn.Module):
    """A surrogate whose layout has offsets, with physical values in float32 on both sides."""

    def __init__(self, model: Surrogate) -> None:
        super().__init__()
        self.model = model

    def forward(self, given: Tensor) -> Tensor:
        model = self.model
        *_, flow = model.by_level(model.shifted(given))
        fields = zip(model.layout.targets, flow.unbind(1), strict=True)
        return model.masked(torch.stack([f + model.layout.offset(n) for n, f in fields], 1), given)


def exportable(model: Surrogate) -> nn.Module:
    return InFloat32(model).eval() if model.layout.offsets else model


class Committee(nn.Module):
    """Gives the members' mean, and their standard deviation times each target's scale."""

    scales: Tensor

    def __init__(self, members: Sequence[Surrogate], scales: Sequence[float]) -> None:
        super().__init__()
        self.members = nn.ModuleList(map(exportable, members))
        self.register_buffer("scales", torch.tensor(scales).view(-1, *[1] * members[0].layout.dim))

    def forward(self, given: Tensor) -> tuple[Tensor, Tensor]:
        each = torch.stack([member(given) for member in self.members])
        mean = each.mean(0)
        # In two passes: a mean of squares would lose a small spread about a large value.
        variance = (each - mean).square().sum(0) / (len(self.members) - 1)
        return mean, self.scales * variance.sqrt()


class _ExpandAddcmul(TorchFunctionMode):
    """torch 2.6 cannot convert `addcmul` to ONNX where it broadcasts over a free batch size."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.addcmul and not kwargs:
            offset, first, second = args
            return offset + first * second
        return func(*args, **(kwargs or {}))


def trace(model: nn.Module, example: Tensor) -> ExportedProgram:
    """`example` needs two samples or more, since torch takes a size of 1 for a constant."""
    with ExitStack() as stack, torch.no_grad():
        for part in model.modules():
            if isinstance(part, CoarseToFine):
                # The number of chunks depends on the batch size, and the result does not.
                stack.callback(setattr, part, "chunk_bytes", part.chunk_bytes)
                part.chunk_bytes = math.inf
        stack.enter_context(_ExpandAddcmul())
        free = ({0: Dim("batch", min=1, max=_MAX_BATCH)},)
        program = torch.export.export(model, (example,), dynamic_shapes=free, strict=False)
    for node in list(program.graph.nodes):
        node.meta.pop("stack_trace", None)  # It has this machine's paths.
        # These checks tie the graph to the CPU, and keep unused results alive.
        if "_assert_tensor_metadata" in str(node.target):
            program.graph.erase_node(node)
    program.graph.eliminate_dead_code()
    program.graph_module.recompile()
    return program


def weight_bytes(program: ExportedProgram) -> int:
    """Of the tensors that the graph reads."""
    read = (node for node in program.graph.find_nodes(op="placeholder") if node.users)
    given = program.graph_signature.user_inputs
    values = (node.meta["val"] for node in read if node.name not in given)
    return sum(value.numel() * value.element_size() for value in values if torch.is_tensor(value))


@contextmanager
def quiet() -> Iterator[None]:
    """The exporters print, log and warn, by the page when they fail."""
    with ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.CRITICAL)
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(redirect_stderr(io.StringIO()))
        yield
