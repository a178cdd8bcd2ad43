"""The parts of an ONNX model as bytes. The fields' numbers are those of ONNX's `onnx.proto`.

The `onnx` package does this too, but importing it takes several times as long as a conversion.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

TYPES = {torch.float32: 1, torch.int32: 6, torch.int64: 7, torch.bool: 9, torch.float64: 11}
_OPSET, _FILE_VERSION = 20, 9
_ATTRIBUTES = {float: (2, 1), int: (3, 2), str: (4, 3), list: (8, 7)}  # The field, and the type.


def node(kind: str, inputs: list[str], outputs: list[str], attributes: Mapping[str, Any]) -> bytes:
    """An attribute is a number, a text or a list of integers."""
    encoded = []
    for name, value in attributes.items():
        field, code = _ATTRIBUTES[type(value)]
        encoded.append(_message({1: name, field: value, 20: code}))
    return _message({1: inputs, 2: outputs, 4: kind, 5: encoded})


class Array(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    content: bytes

    @classmethod
    def of(cls, values: Tensor) -> "Array":
        return cls(tuple(values.shape), values.dtype, values.numpy(force=True).tobytes())

    def encoded(self, name: str) -> bytes:
        return _message({1: list(self.shape), 2: TYPES[self.dtype], 8: name, 9: self.content})


def model(
    nodes: list[bytes],
    constants: list[bytes],
    inputs: Mapping[str, tuple[torch.dtype, Sequence[int]]],
    outputs: Sequence[str],
) -> bytes:
    given = []
    for name, (dtype, sides) in inputs.items():
        shape = {1: [{1: side} for side in sides]}
        given.append({1: name, 2: {1: {1: TYPES[dtype], 2: shape}}})
    graph = {1: nodes, 2: "model", 5: constants, 11: given, 12: [{1: name} for name in outputs]}
    return _message({1: _FILE_VERSION, 7: graph, 8: {2: _OPSET}})


def _message(fields: Mapping[int, Any]) -> bytes:
    """A Protocol Buffers message. A list is a repeated field, and a dict is a message."""
    parts = []
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                parts += [_integer(number << 3), _integer(value % 2**64)]
            elif isinstance(value, float):
                parts += [_integer(number << 3 | 5), struct.pack("<f", value)]
            else:
                content = _message(value) if isinstance(value, dict) else value
                content = content.encode() if isinstance(content, str) else content
                parts += [_integer(number << 3 | 2), _integer(len(content)), content]
    return b"".join(parts)


def _integer(value: int) -> bytes:
    """Seven bits to a byte, lowest first. The eighth bit says that more follow."""
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + _integer(value >> 7)
