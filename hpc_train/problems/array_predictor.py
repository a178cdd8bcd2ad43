"""`ArrayPredictor`: calling a model whose inputs have the same shapes in every sample."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from hpc_train.datasets.loader import Batch
from hpc_train.problems.engine.running import run_model
from hpc_train.problems.predictor import Predictor
from hpc_train.util.errors import InputError, suggest
from hpc_train.util.float32 import float32_precision

# A large batch is run in parts, to bound the memory.
_VALUES_AT_ONCE, _SAMPLES_AT_ONCE = 2**18, 1024


class ArrayPredictor(Predictor):
    """Its model takes and gives tensors with a batch axis in front."""

    # Whether ONNX Runtime may run its model. Then all the code that it runs must be in its modules.
    may_convert: ClassVar[bool] = False

    @abstractmethod
    def checked_input(self, name: str, value: Tensor) -> tuple[Tensor, bool]:
        """A user's value in the model's type and shape, with a batch axis in front, and whether it
        came with that axis. Raises `InputError` if it does not fit."""

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Inputs are numbers, arrays or tensors, each with or without a batch axis in front.

        The results are tensors if any input is one, and otherwise NumPy arrays.
        """
        return self.results(self.model, *self.as_batch(inputs), inputs)

    def results(
        self, model: nn.Module, batch: Batch, is_batch: bool, inputs: Mapping[str, Any]
    ) -> dict[str, Any]:
        """What `model` gives for the `batch` that was made of `inputs`, in the form of those."""
        largest = max(values[0].numel() for values in batch.values())
        rows = min(max(1, _VALUES_AT_ONCE // largest), _SAMPLES_AT_ONCE)
        starts = range(0, len(next(iter(batch.values()))), rows)
        parts = ({name: own[k : k + rows] for name, own in batch.items()} for k in starts)
        run = partial(run_model, model) if self.may_convert else model
        with float32_precision(self.device), torch.autocast(self.device.type, enabled=False):
            found = [run(part) for part in (parts if len(starts) > 1 else [dict(batch)])]
        results = {name: torch.cat([part[name] for part in found]) for name in found[0]}
        results = {name: values if is_batch else values[0] for name, values in results.items()}
        if tensors := [value for value in inputs.values() if isinstance(value, Tensor)]:
            return {name: values.to(tensors[0].device) for name, values in results.items()}
        return {name: values.detach().cpu().numpy() for name, values in results.items()}

    def as_batch(self, inputs: Mapping[str, Any]) -> tuple[Batch, bool]:
        """The checked inputs, each with as many samples, and whether any came with a batch axis."""
        known = f"The run's inputs are {', '.join(self.inputs)}."
        if unknown := [name for name in inputs if name not in self.inputs]:
            near = suggest(unknown[0], self.inputs)
            raise InputError(f"There is no input {unknown[0]}. {known}{near}")
        if missing := [name for name in self.inputs if name not in inputs]:
            raise InputError(f"No value was given for {', '.join(missing)}. {known}")
        batch, counts = {}, set()
        for name in self.inputs:
            if not isinstance(value := inputs[name], Tensor):
                try:
                    value = torch.from_numpy(np.array(value, "f8"))
                except (TypeError, ValueError):
                    raise InputError(f"{name} must be a number, an array or a tensor.") from None
            batch[name], has_axis = self.checked_input(name, value.to(self.device))
            # The sum is much quicker, and is finite unless a value is not, or is huge.
            if not (math.isfinite(batch[name].detach().sum()) or batch[name].isfinite().all()):
                raise InputError(f"{name} is NaN or infinite in places. Give every cell a value.")
            if has_axis:
                counts.add(len(batch[name]))
        if len(counts - {1}) > 1 or 0 in counts:
            raise InputError(f"The inputs have {sorted(counts)} samples; give each as many, or 1.")
        count = max(counts, default=1)
        if count > 1:
            batch = {name: own.expand(count, *own.shape[1:]) for name, own in batch.items()}
        return batch, bool(counts)
