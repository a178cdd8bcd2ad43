"""A recorded model: ONNX graphs, and between them the operators that only torch has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hpc_train.problems.engine.graph import Graph, Value
from hpc_train.util.onnx_session import open_session

Values = dict[str, Any]  # Arrays and tensors, by their names in the graphs.


@dataclass(frozen=True)
class TorchCall:
    operator: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    outputs: Sequence[str]

    def __call__(self, values: Values) -> None:
        def filled(argument: Any) -> Any:
            if isinstance(argument, list):
                return [filled(part) for part in argument]
            is_value = isinstance(argument, Value)
            return torch.as_tensor(values[argument.name], device="cpu") if is_value else argument

        keywords = {name: filled(argument) for name, argument in self.keywords.items()}
        found = self.operator(*map(filled, self.arguments), **keywords)
        values.update(
            zip(self.outputs, [found] if isinstance(found, Tensor) else found or (), strict=True)
        )


class Stage:
    """A graph, and the calls of torch that follow it."""

    def __init__(self, number: int) -> None:
        self.graph = Graph(f"s{number}")
        self.calls: list[TorchCall] = []
        self.inputs: dict[str, Value] = {}  # What the graph takes from earlier stages,
        self.outputs: set[str] = set()  # and what is wanted of it.


class Program:
    """Runs the stages in turn, with as many threads as torch has now."""

    def __init__(
        self, stages: Sequence[Stage], inputs: Sequence[str], results: Mapping[str, str]
    ) -> None:
        self._inputs, self._results = inputs, results
        self._steps: list[Callable[[Values], None]] = []
        for stage in stages:
            if outputs := sorted(stage.outputs):
                model = stage.graph.model(stage.inputs, outputs)
                session = open_session(model, torch.get_num_threads())
                self._steps.append(partial(_run_session, session, list(stage.inputs), outputs))
            self._steps += stage.calls

    def __call__(self, sample: Mapping[str, Tensor]) -> dict[str, Tensor]:
        values: Values = {
            name: own.detach() for name, own in zip(self._inputs, sample.values(), strict=True)
        }
        for step in self._steps:
            step(values)
        return {
            key: torch.as_tensor(values[name], device="cpu") for key, name in self._results.items()
        }


def _run_session(session: Any, inputs: list[str], outputs: list[str], values: Values) -> None:
    given = ((name, values[name]) for name in inputs)
    arrays = {
        name: own.numpy(force=True) if isinstance(own, Tensor) else own for name, own in given
    }
    values.update(zip(outputs, session.run(outputs, arrays), strict=True))
