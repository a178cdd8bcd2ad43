"""An ONNX graph that is being written, and the values in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from hpc_train.problems.engine import encoding


@dataclass(frozen=True)
class Value:
    """A tensor that depends on the model's inputs. Any other tensor is a constant."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype


class Graph:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix  # Of its values' names, which other graphs may use too.
        self._nodes: list[tuple[bytes, list[str], list[str]]] = []  # With inputs and outputs.
        # Each constant's name. Equal ones share it, so that more of them stay in the CPU's cache.
        self._constants: dict[encoding.Array, str] = {}
        self._reshaped: dict[str, str] = {}  # What each result of a reshaping was made from.

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and give its result's name. An input is as for `name`."""
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        """Add a node with `count` results."""
        outputs = [f"{self._prefix}n{len(self._nodes)}_{k}" for k in range(count)]
        names = [self.name(value) for value in inputs]
        while not names[-1]:  # ONNX Runtime crashes on some nodes that end with a missing input.
            names.pop()
        self._nodes.append((encoding.node(kind, names, outputs, attributes), names, outputs))
        return outputs

    def name(self, value: Any, dtype: torch.dtype | None = None) -> str:
        """The name of a `Value`, a tensor, a number or a list of integers, as a `dtype`.

        A name stays as it is, and None is an input that is left out.
        """
        if value is None or isinstance(value, str):
            return value or ""
        if isinstance(value, Value):
            is_same = dtype in (None, value.dtype)
            return value.name if is_same else self.cast(value.name, dtype or value.dtype)
        if isinstance(value, Sequence):
            dtype = dtype or torch.int64
        array = encoding.Array.of(torch.as_tensor(value, dtype=dtype, device="cpu"))
        return self._constants.setdefault(array, f"c{len(self._constants)}")

    def cast(self, name: str, dtype: torch.dtype) -> str:
        return self.op("Cast", name, to=encoding.TYPES[dtype])

    def reshape(self, value: Any, shape: Sequence[int]) -> str:
        source = self.name(value)
        source = self._reshaped.get(source, source)
        name = self.op("Reshape", source, list(shape))
        self._reshaped[name] = source
        return name

    def model(self, inputs: Mapping[str, Value], outputs: Sequence[str]) -> bytes:
        given = {name: (value.dtype, value.shape) for name, value in inputs.items()}
        nodes, needed = [], set(outputs)
        for node, takes, gives in reversed(self._nodes):
            if needed.intersection(gives):
                nodes.append(node)
                needed.update(takes)
        constants = [own.encoded(name) for own, name in self._constants.items() if name in needed]
        return encoding.model(nodes[::-1], constants, given, outputs)
