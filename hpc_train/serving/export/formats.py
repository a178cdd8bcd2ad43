"""Writing a traced model as ONNX or as a `.pt2` archive, and reading it back as a user would."""

import io
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from hpc_train.serving.export.tracing import BATCH, weight_bytes
from hpc_train.util.errors import InputError
from hpc_train.util.onnx_session import open_session

Function = Callable[..., Sequence[Tensor]]  # From a file's inputs, by position, to its outputs.

MAX_ONNX_BYTES = 2_000_000_000  # Of weights. A file ends at 2 GiB, and holds the graph too.
_OPSET = 20  # The first with GELU as one operator.


@dataclass(frozen=True)
class Format:
    write: Callable[[ExportedProgram, Sequence[str], Mapping[str, Any], Path], None]
    read: Callable[[Path], Function]


def _write_onnx(
    program: ExportedProgram, inputs: Sequence[str], metadata: Mapping[str, Any], path: Path
) -> None:
    if (size := weight_bytes(program)) > MAX_ONNX_BYTES:
        raise InputError(
            f"The model has {size / 1e9:.3g} GB of weights, and an ONNX file holds at most "
            f"{MAX_ONNX_BYTES / 1e9:g} GB. Export to a .pt2 file, which has no such limit."
        )
    converted = torch.onnx.export(
        program,
        dynamo=True,
        opset_version=_OPSET,
        input_names=list(inputs),
        output_names=metadata["outputs"],
        verbose=False,
    )
    assert converted is not None
    model = converted.model_proto  # Its `save` would move large weights to a second file.
    graph = model.graph
    # torch 2.6 notes the traced batch size in some shapes. Runtimes infer the fixed ones anyway.
    free = [v for v in graph.value_info if any(a.dim_param for a in v.type.tensor_type.shape.dim)]
    graph.ClearField("value_info")
    graph.value_info.extend(free)
    _name_free_axes(graph, metadata.get("free_axes", {}))
    for part in (graph, *graph.node):
        part.ClearField("metadata_props")  # The exporter's notes, with this machine's paths.
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    path.write_bytes(model.SerializeToString())


def _name_free_axes(graph: Any, stated: Mapping[str, str]) -> None:
    """`stated` has the name of a tensor's first axis, unless that is the batch."""

    def first_axes(values: Any) -> list[tuple[Any, str]]:
        named = ((value, stated.get(value.name, BATCH)) for value in values)
        return [(value.type.tensor_type.shape.dim[0], name) for value, name in named if name]

    names = {axis.dim_param: name for axis, name in first_axes(graph.input)}
    for value in (*graph.input, *graph.output, *graph.value_info):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param:
                axis.dim_param = re.sub(r"\w+", lambda w: names.get(w[0], w[0]), axis.dim_param)
    for axis, name in first_axes(graph.output):  # After patches were folded, its name is a formula.
        axis.dim_param = name


def _read_onnx(path: Path) -> Function:
    session = open_session(path, torch.get_num_threads())
    names = [value.name for value in session.get_inputs()]

    def run(*inputs: Tensor) -> Sequence[Tensor]:
        arrays = {name: values.numpy() for name, values in zip(names, inputs, strict=True)}
        return [torch.from_numpy(output) for output in session.run(None, arrays)]

    return run


def _write_pt2(
    program: ExportedProgram, inputs: Sequence[str], metadata: Mapping[str, Any], path: Path
) -> None:
    # On a large grid the example inputs outweigh the network, and a task's are its training data.
    # The public property of torch 2.6 refuses None.
    program._example_inputs = None
    for name, weight in program.state_dict.items():
        if isinstance(weight, torch.nn.Parameter):  # So that callers need no `no_grad`.
            program.state_dict[name] = torch.nn.Parameter(weight.detach(), requires_grad=False)
    content = io.BytesIO()  # On a full disk, torch's own writer aborts the process.
    torch.export.save(program, content, extra_files={"metadata.json": json.dumps(metadata)})
    path.write_bytes(content.getbuffer())


def _read_pt2(path: Path) -> Function:
    with path.open("rb") as file:  # Given a name, torch wants it to end in .pt2.
        model = torch.export.load(file).module()

    @torch.no_grad()
    def run(*inputs: Tensor) -> Sequence[Tensor]:
        outputs = model(*inputs)
        return [outputs] if isinstance(outputs, Tensor) else list(outputs)

    return run


FORMATS = {".onnx": Format(_write_onnx, _read_onnx), ".pt2": Format(_write_pt2, _read_pt2)}
