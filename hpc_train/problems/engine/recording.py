"""Writing a model as an ONNX graph, by watching the operators of one call.

torch's own exporter takes seconds, which thousands of predictions would not repay. This takes
little longer than the call, since it is for one shape of the inputs, and for our own networks.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from hpc_train.problems.engine.graph import Graph, Value
from hpc_train.problems.engine.operators import OPERATORS

_SHAPE_ONLY = {"new_empty", "new_zeros", "new_ones", "new_full"}
_SHAPE_ONLY |= {"empty_like", "zeros_like", "ones_like", "full_like"}


def record(model: nn.Module, sample: Mapping[str, Tensor]) -> tuple[bytes, list[str]]:
    """The ONNX model for inputs of these shapes, and the names of the model's results.

    Its inputs are `x0`, `x1` and so on. After the results, it gives `Graph.doubts`. Raises
    `NotImplementedError` for an operator that has no translation. That includes reading a
    tensor's value in Python, so a branch is never frozen.
    """
    recorder = _Recorder()
    # In inference mode, operators such as `linear` would arrive whole, and not in their parts.
    with torch.inference_mode(False), torch.no_grad():
        inputs = {f"x{k}": values.clone() for k, values in enumerate(sample.values())}
        for name, values in inputs.items():
            recorder.bind(values, name)
        with recorder:
            found = model(dict(zip(sample, inputs.values(), strict=True)))
        graph = recorder.graph
        outputs = [graph.op("Identity", recorder.value(values)) for values in found.values()]
    return graph.model(inputs, [*outputs, *graph.doubts]), list(found)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph = Graph()
        # By a tensor's id: its value, and its memory's count of writes at that time. The tensor is
        # kept too, so that no other gets its id or its memory.
        self._values: dict[int, tuple[Value, int, Tensor]] = {}
        self._writes: dict[int, int] = {}  # For the memory of each of those tensors.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler, which takes seconds.

    def bind(self, tensor: Tensor, name: str) -> None:
        value = Value(name, tuple(tensor.shape), tensor.dtype)
        self._values[id(tensor)] = value, self._writes.setdefault(_memory(tensor), 0), tensor

    def value(self, tensor: Tensor) -> Value | Tensor:
        value, writes, _ = self._values.get(id(tensor), (tensor, None, None))
        if tensor.numel() and writes != self._writes.get(_memory(tensor)):
            raise NotImplementedError("A tensor was changed through a view of it.")
        return value

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name:
            raise NotImplementedError(f"{func} draws random numbers.")
        if name in _SHAPE_ONLY:
            return func(*args, **kwargs)
        values, named = tree_map_only(Tensor, self.value, (args, kwargs))
        if not any(isinstance(leaf, Value) for leaf in tree_leaves((values, named))):
            return func(*args, **kwargs)
        if (plain := name.removesuffix("_")) not in OPERATORS:
            raise NotImplementedError(f"{func} has no translation.")
        # A constant that is to be overwritten must keep its value until it is in the graph.
        in_place = plain != name
        result = func(args[0].clone() if in_place else args[0], *args[1:], **kwargs)
        names = OPERATORS[plain](self.graph, result, *values, **named)
        if in_place:
            result = args[0].copy_(result)
            self._writes[_memory(result)] = self._writes.get(_memory(result), 0) + 1
        names = [names] if isinstance(names, str) else names
        for k, tensor in enumerate(tree_leaves(result)):
            # A graph that reads a result without a translation is refused when it is loaded.
            self.bind(tensor, names[k] if k < len(names) else "untranslated")
        return result


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
