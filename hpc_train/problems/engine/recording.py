"""Recording a model for ONNX Runtime, by watching the operators of one call.

torch's own exporter takes seconds, which thousands of predictions would not repay. This takes
little longer than the call, since it is for one shape of the inputs, and for our own networks.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from hpc_train.problems.engine.encoding import TYPES
from hpc_train.problems.engine.graph import Value
from hpc_train.problems.engine.operators import OPERATORS
from hpc_train.problems.engine.program import Program, Stage, TorchCall
from hpc_train.util.portable import portable

_SHAPE_ONLY = {"new_empty", "new_zeros", "new_ones", "new_full"}
_SHAPE_ONLY |= {"empty_like", "zeros_like", "ones_like", "full_like"}


# Each stage costs a copy of its inputs and a call from Python, so many of them would gain nothing.
_MAX_STAGES = 16
_NOT_REPEATABLE = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.nondeterministic_seeded,
}


def record(model: nn.Module, sample: Mapping[str, Tensor]) -> Program:
    """The model, for inputs of these names and shapes.

    Raises `NotImplementedError` if it cannot be recorded. That includes reading a tensor's value
    in Python, so a branch is never frozen.
    """
    recorder = _Recorder()
    # In inference mode, operators such as `linear` would arrive whole, and not in their parts.
    with torch.inference_mode(False), torch.no_grad():
        inputs = {f"x{k}": values.clone() for k, values in enumerate(sample.values())}
        for name, values in inputs.items():
            recorder.bind(values, name)
        with portable(), recorder:
            found = model(dict(zip(sample, inputs.values(), strict=True)))
        results = {key: recorder.handed_on(recorder.value(own)) for key, own in found.items()}
    return Program(recorder.stages, list(inputs), results)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.stages = [Stage(0)]
        self._in_graph: dict[str, int] = {}  # The stage whose graph makes a value,
        self._after_graph: dict[str, int] = {}  # or whose calls of torch do.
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
        leaves = tree_leaves((values, named))
        if not (used := [leaf for leaf in leaves if isinstance(leaf, Value)]):
            return func(*args, **kwargs)
        translation = OPERATORS.get(name.removesuffix("_"))
        # A constant that is to be overwritten must keep its value until it is in the graph.
        in_place = name.endswith("_")
        result = func(args[0].clone() if in_place else args[0], *args[1:], **kwargs)
        tensors = [own for own in tree_leaves(result) if isinstance(own, Tensor)]
        types = {own.dtype for own in (*leaves, *tensors) if isinstance(own, Value | Tensor)}
        if translation and types <= TYPES.keys() and "out" not in kwargs:
            number = self._first_graph_with(used)
            names = translation(self.stages[number].graph, result, *values, **named)
            names = [names] if isinstance(names, str) else names
            given = {value.name for value in used}  # A translation may pass one of these on.
            self._in_graph |= {own: number for own in names if own not in given}
        elif func._schema.is_mutable or _NOT_REPEATABLE.intersection(func.tags):
            raise NotImplementedError(f"{func} cannot be recorded.")
        else:
            names = self._left_to_torch(func, values, named, used, len(tensors))
        if in_place:
            result = args[0].copy_(result)
            tensors = [result]
            self._writes[_memory(result)] = self._writes.get(_memory(result), 0) + 1
        for k, tensor in enumerate(tensors):
            # Using a result without a translation fails at the first call, which is checked.
            self.bind(tensor, names[k] if k < len(names) else "untranslated")
        return result

    def handed_on(self, value: Value | Tensor) -> str:
        """The name of a value that is needed outside the graph that makes it."""
        if not isinstance(value, Value):
            raise NotImplementedError("A result does not depend on the inputs.")
        if value.name in self._in_graph:
            self.stages[self._in_graph[value.name]].outputs.add(value.name)
        return value.name

    def _first_graph_with(self, used: Sequence[Value]) -> int:
        """The number of the earliest stage whose graph can have these values. It is given them."""
        number = max(
            self._in_graph.get(own.name, self._after_graph.get(own.name, -1) + 1) for own in used
        )
        if number == _MAX_STAGES:
            raise NotImplementedError("Too many operators have no translation.")
        if number == len(self.stages):
            self.stages.append(Stage(number))
        for value in used:
            if self._in_graph.get(value.name) != number:
                self.stages[number].inputs[self.handed_on(value)] = value
        return number

    def _left_to_torch(
        self, func: Any, values: Any, named: Any, used: Sequence[Value], count: int
    ) -> list[str]:
        names = [self.handed_on(value) for value in used]
        number = max(self._in_graph.get(own, self._after_graph.get(own, 0)) for own in names)
        outputs = [f"t{len(self._after_graph) + k}" for k in range(count)]
        self._after_graph |= dict.fromkeys(outputs, number)
        # What a graph hands on may lie in memory in another order than it did here.
        func = torch.reshape if func.overloadpacket.__name__ in ("view", "_unsafe_view") else func
        values, named = tree_map_only(Tensor, torch.clone, (values, named))
        self.stages[number].calls.append(TorchCall(func, values, named, outputs))
        return outputs


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
