"""Tracing a predictor into a graph whose batch size, or whose counts of points, are free."""

import io
import logging
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.overrides import TorchFunctionMode

from hpc_train.datasets.loader import Batch
from hpc_train.models.network import CoarseToFine
from hpc_train.problems.predictor import Predictor
from hpc_train.util.portable import portable

# torch 2.6 refuses an unbounded size, which might equal the number that marks a slice's end.
# `Dim.AUTO` avoids that too, but it accepts a model that is right for some batch sizes only.
_MAX_BATCH = 2**31 - 1
BATCH = "batch"


class FileModel(nn.Module):
    """A predictor's model as the exported file offers it, with tensors by position.

    If `stacked`, one tensor holds all inputs along axis 1, one the targets, and one an ensemble's
    deviations. The targets in `numbers` are one number per sample, and have two tensors apart.
    """

    def __init__(self, predictor: Predictor, stacked: bool, numbers: Sequence[str] = ()) -> None:
        super().__init__()
        self.model, self._stacked = predictor.model, stacked
        self.eval()
        targets = list(predictor.targets)
        deviations = [f"{name}_std" for name in targets] if predictor.ensemble else []
        # For each of the file's tensors, by its name: the predictor's names for what it holds.
        if stacked:
            self._inputs = {"inputs": list(predictor.inputs)}
            fields = [name for name in targets if name not in numbers]
            groups = {"prediction": fields, "numbers": list(numbers)}
            if deviations:
                groups["deviation"] = [f"{name}_std" for name in fields]
                groups["numbers_deviation"] = [f"{name}_std" for name in numbers]
            self._outputs = {output: names for output, names in groups.items() if names}
        else:
            self._inputs = {name: [name] for name in predictor.inputs}
            self._outputs = {f"{name}_hat": [name] for name in targets}
            self._outputs |= {name: [name] for name in deviations}
        self.input_names, self.output_names = list(self._inputs), list(self._outputs)

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        outputs = self._pack(self.model(self._unpack(inputs, self._inputs)), self._outputs)
        return outputs if len(outputs) > 1 else outputs[0]

    def packed(self, batch: Batch) -> tuple[Tensor, ...]:
        """The file's inputs."""
        return self._pack(batch, self._inputs)

    def unpacked(self, outputs: Sequence[Tensor]) -> Batch:
        """The file's outputs, under the predictor's names."""
        return self._unpack(outputs, self._outputs)

    def _pack(self, named: Batch, groups: Mapping[str, list[str]]) -> tuple[Tensor, ...]:
        parts = [[named[name] for name in names] for names in groups.values()]
        return tuple(torch.stack(own, 1) if self._stacked else own[0] for own in parts)

    def _unpack(self, tensors: Sequence[Tensor], groups: Mapping[str, list[str]]) -> Batch:
        parts = [part for own in tensors for part in own.unbind(1)] if self._stacked else tensors
        return dict(zip((name for names in groups.values() for name in names), parts, strict=True))


class _ExpandAddcmul(TorchFunctionMode):
    """torch 2.6 cannot convert `addcmul` to ONNX where it broadcasts over a free batch size."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.addcmul and not kwargs:
            offset, first, second = args
            return offset + first * second
        return func(*args, **(kwargs or {}))


def trace(model: FileModel, example: tuple[Tensor, ...], axes: Sequence[str]) -> ExportedProgram:
    """`axes` names the free first axis of each input, or is "" where it has none.

    In `example` those need a size of 2 or more, since torch takes a size of 1 for a constant.
    """
    with ExitStack() as stack, torch.no_grad(), portable():
        for part in model.modules():
            if isinstance(part, CoarseToFine):
                # The number of chunks depends on the batch size, and the result does not.
                stack.callback(setattr, part, "chunk_bytes", part.chunk_bytes)
                part.chunk_bytes = math.inf
        stack.enter_context(_ExpandAddcmul())
        sizes = {axis: Dim(axis, min=1, max=_MAX_BATCH) for axis in axes if axis}
        free = {"inputs": tuple({0: sizes[axis]} if axis else None for axis in axes)}
        program = torch.export.export(model, example, dynamic_shapes=free, strict=False)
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
    """The exporters print, log and warn, and write whole pages when they fail."""
    with ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.CRITICAL)
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(redirect_stderr(io.StringIO()))
        yield
