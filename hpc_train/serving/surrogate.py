"""A trained run, or an ensemble, as a function from fields to fields."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hpc_train.datasets.layout import SDF, grid_text
from hpc_train.problems.steady.predict.training_range import sdf_scale
from hpc_train.runfiles.ensemble import Ensemble, is_ensemble
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runs.trained import Trained, read_trained
from hpc_train.util.errors import InputError, suggest
from hpc_train.util.float32 import float32_precision

_CELLS_AT_ONCE = 2**18


class TrainedSurrogate:
    """Call it with the fields that `inputs` names; see `__call__`."""

    def __init__(self, members: Sequence[Trained], scales: Mapping[str, float] | None) -> None:
        layout = members[0].layout
        self.inputs: tuple[str, ...] = layout.given
        self.targets: tuple[str, ...] = layout.targets
        self.grid: tuple[int, ...] = layout.grid
        self.coordinates = members[0].frame.coordinates(layout.grid)
        self.sdf_scale = sdf_scale(layout, members[0].statistics, members[0].frame)
        """A distance in the unit of `coordinates`, times this, is the input `SDF`."""
        self._models = [member.model.requires_grad_(False) for member in members]
        self._scales, self._layout = scales, layout
        self._device = members[0].device

    def __repr__(self) -> str:
        fields = f"{', '.join(self.inputs)} -> {', '.join(self.targets)}"
        return f"<surrogate: {fields} on {grid_text(self.grid)} cells>"

    def __call__(self, distance: Any = None, /, **inputs: Any) -> dict[str, Any]:
        """The targets by name, in physical units; of an ensemble, `{target}_std` too.

        An input is a field on `grid` or one number, with or without a batch axis in front.
        `distance` stands for `SDF`. If any input is a tensor, the results are tensors on its
        device that carry gradients; otherwise they are NumPy arrays. They are float32, or float64
        if a target lies so far from zero that float32 would lose its variation.
        """
        if distance is not None:
            if SDF in inputs:
                raise InputError("The distance was given twice, by position and as SDF.")
            inputs[SDF] = distance
        given, is_batch = self._stacked(inputs)
        with float32_precision(self._device), torch.autocast(self._device.type, enabled=False):
            rows = max(1, _CELLS_AT_ONCE // given[0, 0].numel())
            flows = torch.stack(
                [
                    torch.cat([model(model.shifted(part)) for part in given.split(rows)])
                    for model in self._models
                ]
            )
        results = dict(zip(self.targets, flows.mean(0).unbind(1), strict=True))
        if self._scales:
            for name, spread in zip(self.targets, flows.std(0).unbind(1), strict=True):
                results[f"{name}_std"] = self._scales[name] * spread
        results = {name: field if is_batch else field[0] for name, field in results.items()}
        if tensors := [value for value in inputs.values() if isinstance(value, Tensor)]:
            return {name: field.to(tensors[0].device) for name, field in results.items()}
        return {name: field.cpu().numpy() for name, field in results.items()}

    def _stacked(self, inputs: Mapping[str, Any]) -> tuple[Tensor, bool]:
        known = f"The run's inputs are {', '.join(self.inputs)}."
        for name in inputs.keys() - set(self.inputs):
            raise InputError(f"There is no input {name}. {known}{suggest(name, self.inputs)}")
        if missing := [name for name in self.inputs if name not in inputs]:
            raise InputError(f"No value was given for {', '.join(missing)}. {known}")
        fields = [self._field(name, inputs[name]) for name in self.inputs]
        counts = {len(field) for field in fields if field.dim() > len(self.grid)}
        if len(counts - {1}) > 1 or 0 in counts:
            raise InputError(f"The inputs have {sorted(counts)} samples; give each as many, or 1.")
        shape = (max(counts, default=1), *self.grid)
        return torch.stack([field.expand(shape) for field in fields], 1), bool(counts)

    def _field(self, name: str, value: Any) -> Tensor:
        try:
            field = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value, "f8"))
        except (TypeError, ValueError):
            raise InputError(f"{name} must be a number, an array or a tensor.") from None
        dtype = torch.float64 if self._layout.offset(name) else torch.float32
        field, dim = field.to(self._device, dtype), len(self.grid)
        if not field.isfinite().all():
            raise InputError(f"{name} is NaN or infinite in places. Give every cell a value.")
        if field.dim() <= 1 and name != SDF:
            return field.reshape(*field.shape, *[1] * dim)
        if field.shape[-dim:] != self.grid or field.dim() > dim + 1:
            raise InputError(
                f"{name} has the shape {tuple(field.shape)}, and the run needs {self.grid}, or "
                "that with a batch axis in front."
            )
        if name == SDF and field.any() and not field.all() and _has_one_height(field):
            raise InputError(
                "SDF has two values, like a mask. Give the signed distance to the walls, positive "
                "in the fluid; `hpc-train predict` takes masks."
            )
        return field


def load_surrogate(
    run: str | os.PathLike[str],
    *,
    epoch: int | None = None,
    device: str = "cpu",
    trust_code: bool = False,
) -> TrainedSurrogate:
    """The model of a run's or an ensemble's folder, with the best weights or those after `epoch`.

    It needs no data set, and changes no setting of the process. `trust_code` lets it run Python
    code that the folder names or holds.
    """
    return TrainedSurrogate(*load_members(Path(run), epoch, _place(device), trust_code))


def load_members(
    run: Path, epoch: int | None, place: torch.device, trust_code: bool = False
) -> tuple[list[Trained], dict[str, float] | None]:
    """The one run, or an ensemble's members and the scales of their spread."""
    root = run.expanduser().absolute()
    if not (is_ensemble(root) or RunPaths(root).study.is_file()):
        return [read_trained(root, epoch, place, trust_code=trust_code)], None
    if not is_ensemble(root):
        raise InputError(
            f"{root} is a study without a calibrated ensemble. Name the folder of one of its runs."
        )
    if epoch is not None:
        raise InputError("An ensemble is calibrated with its best weights, so it takes no epoch.")
    ensemble = Ensemble.read(root)
    folders = ensemble.folders(root)
    return [read_trained(f, None, place, trust_code=trust_code) for f in folders], ensemble.scales


def _has_one_height(field: Tensor) -> bool:
    return bool(((field == 0) | (field == field.max())).all())


def _place(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        place = torch.device(name)
    except RuntimeError:
        raise InputError(f"device '{name}' is none of auto, cpu, cuda and cuda:N.") from None
    if place.type == "cuda" and (place.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device {name}: no such GPU is visible. Use cpu.")
    return place
