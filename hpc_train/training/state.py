"""The state that the parts of the training loop share, and that a checkpoint stores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np
import torch
from torch import nn

from hpc_train.datasets.loader import Loader
from hpc_train.distributed.communicator import Communicator
from hpc_train.probes.phases import PhaseClock
from hpc_train.training.aggregators import Aggregator
from hpc_train.training.meters import Meters
from hpc_train.training.objective import Objective
from hpc_train.training.position import Position
from hpc_train.training.schedule import Schedule
from hpc_train.training.stages import Stages
from hpc_train.training.stop_rules import BestWeights, StopRules
from hpc_train.util.errors import RunError


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: Mapping[str, Any], /) -> object: ...


@dataclass(frozen=True)
class TrainingState:
    at: Position
    comm: Communicator
    clock: PhaseClock
    loader: Loader
    objective: Objective
    aggregator: Aggregator
    stages: Stages
    schedule: Schedule
    stop_rules: StopRules
    best_weights: BestWeights
    meters: Meters  # Of the training split, over the epoch so far.
    callbacks: Mapping[str, Stateful]  # The hooks and monitors that have a state.

    def stored_parts(self) -> dict[str, Stateful]:
        """The parts that a checkpoint holds, by the name of their entry."""
        return {
            "model": ModelState(self.objective.task.model),
            "aggregator": self.aggregator,
            "stepper": self.stages,
            "schedule": self.schedule,
            "meters": self.meters,
            **self.callbacks,
        }

    def broadcast_weights(self) -> None:
        """Give all ranks the weights and buffers of rank 0."""
        tensors = filter(torch.is_tensor, self.objective.task.model.state_dict().values())
        self.comm.broadcast_([tensor for tensor in tensors if tensor.layout == torch.strided])


def stored_weights(model: nn.Module) -> dict[str, Any]:
    """The model's `state_dict`, without the metadata that some libraries add to it.

    neuraloperator adds its constructor's arguments, functions included. torch could neither read
    those from a checkpoint, nor load them into a model that holds such a network.
    """
    state = model.state_dict()
    for name in list(state):
        if not torch.is_tensor(state[name]) and not name.endswith("_extra_state"):
            del state[name]
    return state


@dataclass
class ModelState:
    model: nn.Module

    def state_dict(self) -> dict[str, Any]:
        return stored_weights(self.model)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.model.load_state_dict(state)


@dataclass
class PlainState:
    """A user's hook or monitor in a checkpoint. A value that could not be loaded is refused."""

    part: Stateful

    def state_dict(self) -> dict[str, Any]:
        return cast(dict[str, Any], self._plain(self.part.state_dict()))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.part.load_state_dict(state)

    def _plain(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, dict):
            return {self._plain(key): self._plain(entry) for key, entry in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self._plain, value))
        if value is None or type(value) in (bool, int, float, str) or torch.is_tensor(value):
            return value
        raise RunError(
            f"The state of {type(self.part).__name__} holds a {type(value).__name__}. A "
            "checkpoint takes tensors, numbers, text, lists and dicts."
        )
