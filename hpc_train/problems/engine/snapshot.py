"""Telling whether a model is still as it was when it was converted."""

from collections.abc import Iterator
from itertools import chain
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as every_module

_OWN_CODE = ("hpc_train.", "torch.nn.")
_MAX_BYTES = 2**28  # Of weights. Converting holds several copies of them for a moment.
_requires_grad = attrgetter("requires_grad")
_version = attrgetter("_version")  # torch counts the writes to each tensor.


class Snapshot:
    """It is checked before every call, so the check has no loop in Python."""

    def __init__(self, model: nn.Module) -> None:
        parts = list(model.modules())
        self._hooks = [
            every_module._global_forward_hooks,
            every_module._global_forward_pre_hooks,
            *(own for part in parts for own in (part._forward_hooks, part._forward_pre_hooks)),
        ]
        self._attributes = [vars(part) for part in parts]
        self._old_attributes = [dict(own) for own in self._attributes]
        held = (own for p in parts for own in (p._parameters, p._buffers, p._modules))
        self._members: list[dict[str, Any]] = [own for own in held if own]
        self._old_members = list(self._each_member())  # While they live, their ids are theirs.
        self._tensors = [own for own in self._old_members if isinstance(own, Tensor)]
        # A user's code may depend on anything, and an inference tensor does not count its writes.
        is_complete = all(
            type(part).__module__.startswith(_OWN_CODE) and "forward" not in vars(part)
            for part in parts
        ) and not any(tensor.is_inference() for tensor in self._tensors)
        self.is_convertible = is_complete and sum(own.nbytes for own in self._tensors) <= _MAX_BYTES
        self._marks = self._current_marks() if self.is_convertible else []

    def is_watched(self) -> bool:
        """Whether someone expects to see the model run, through a hook or a gradient."""
        is_learning = torch.is_grad_enabled() and any(map(_requires_grad, self._tensors))
        return is_learning or any(self._hooks)

    def is_current(self) -> bool:
        if not self.is_convertible:  # Nothing was made of it that could be out of date.
            return True
        try:
            return self._attributes == self._old_attributes and self._marks == self._current_marks()
        except (
            RuntimeError,
            ValueError,
        ):  # Another tensor or array has taken an attribute's place.
            return False

    def _each_member(self) -> Iterator[Any]:
        return chain.from_iterable(map(dict.values, self._members))

    def _current_marks(self) -> list[int]:
        tensors = self._tensors
        return [
            *map(id, self._each_member()),
            *map(_version, tensors),
            *map(Tensor.data_ptr, tensors),
        ]
