"""Storing a model's weights and buffers in a checkpoint, and broadcasting them to all ranks."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from hpc_train.distributed.communicator import Communicator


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


def broadcast_weights(model: nn.Module, comm: Communicator) -> None:
    """Give all ranks the weights and buffers of rank 0."""
    tensors = filter(torch.is_tensor, model.state_dict().values())
    comm.broadcast_([tensor for tensor in tensors if tensor.layout == torch.strided])


class ModelState:
    """The model as a part of a checkpoint."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model

    def state_dict(self) -> dict[str, Any]:
        return stored_weights(self._model)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._model.load_state_dict(state)
