"""`load_surrogate`: a trained run, or an ensemble, as a Python function."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from hpc_train.problems.predictor import Predictor
from hpc_train.runs.trained import load_predictor
from hpc_train.util.errors import InputError


class TrainedSurrogate:
    """A trained model. `inputs` names what to call it with, and `targets` what it returns.

    Results include `estimated_error`, and the ends of 90% intervals such as `Cd_low` and `Cd_high`,
    unless `estimate_note` says why the run has none.

    A flow model has three more attributes. `grid` is the number of cells on (z,) y, x.
    `coordinates` holds the cell centres by axis. A distance in the unit of `coordinates`, times
    `sdf_scale`, is the input `SDF`.

    A model of flow in time also has `history`, the number of frames that it starts from, and
    `time_step`, the time between two of its frames.
    """

    grid: tuple[int, ...]
    coordinates: dict[str, NDArray[Any]]
    sdf_scale: float
    history: int
    time_step: float

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self.inputs, self.targets = predictor.inputs, predictor.targets
        self.estimate_note = predictor.trust.note
        vars(self).update(predictor.public_attributes)

    def __repr__(self) -> str:
        names = f"{', '.join(self.inputs)} -> {', '.join(self.targets)}"
        return f"<surrogate: {names}{self._predictor.domain}>"

    def __call__(self, distance: Any = None, /, **inputs: Any) -> dict[str, Any]:
        """The targets by name, in physical units; of an ensemble, `{target}_std` too.

        An input of a flow model is a field on `grid` or one number, and an input of your own task
        has the shape that it has in a sample. Each may have a batch axis in front. `distance`
        stands for `SDF`, or for a task's only input. If any input is a tensor, the results are
        tensors on its device that carry gradients; otherwise they are NumPy arrays. They are
        float32, or float64 if a target lies so far from zero that float32 would lose its variation.
        A target of one number, such as Nu, has no axes but that of a batch. An xarray field with
        the axes `x` and `y` may have them in any order and direction; the results are on `grid`.

        A flow model's result also answers to `estimated_error`, `warnings`, and for each target of
        one number its 90% interval, as in `Nu_low` and `Nu_high`. They are computed when they are
        first read, and a loop over the result does not list them. A call with gradients lacks them.

        A run on meshes takes a case's path in the place of `distance`, or the arrays `points` and
        `faces`, and its parameters by name. It gives one case's fields, wall values and loads, as
        float64 NumPy arrays and numbers, or as tensors with gradients if any input is a tensor.

        A run on trajectories also takes each target's last frames on `(history, *grid)`, oldest
        first, and `steps=N`. It gives the next N frames on `(steps, *grid)`. A rollout that blows
        up raises a `RunError` that names the step. On meshes it takes the path of a trajectory or
        an OpenFOAM case first. That gives the mesh, and any parameter or first frames that the call
        does not. Frames are then on `(history, point)` or `(history, face)`, and the results
        include each frame's loads.
        """
        return self._predictor(self._named(distance, inputs))

    def frames(self, distance: Any = None, /, **inputs: Any) -> Iterator[dict[str, Any]]:
        """For a run on trajectories: as a call, but it yields each frame's targets in turn.

        Without `steps` it never ends. Its memory is constant, unless an input requires gradients.
        """
        return self._predictor.frames(self._named(distance, inputs))

    def _named(self, distance: Any, inputs: dict[str, Any]) -> dict[str, Any]:
        if distance is not None:
            name = self._predictor.positional_input
            if name is None:
                raise InputError(f"Give the inputs by name: {', '.join(self.inputs)}.")
            if name in inputs:
                raise InputError(f"An input was given twice, by position and as {name}.")
            inputs[name] = distance
        if hasattr(self, "grid"):
            return {name: _on_own_axes(value) for name, value in inputs.items()}
        return inputs


def _on_own_axes(value: Any) -> Any:
    """An xarray field states its axes, so it is brought onto ascending (time, z, y, x)."""
    if not {"x", "y"} <= {*getattr(value, "dims", ())}:
        return value
    axes = [axis for axis in ("time", "z", "y", "x") if axis in value.dims]
    return value.transpose(..., *axes).sortby([axis for axis in axes if axis in value.coords])


def load_surrogate(
    run: str | os.PathLike[str],
    *,
    epoch: int | None = None,
    device: str = "cpu",
    trust_code: bool = False,
    grid: Sequence[int] | None = None,
) -> TrainedSurrogate:
    """The model of a run's or an ensemble's folder, with the best weights or those after `epoch`.

    A flow model needs no data set. Your own task is built again, so its code must be importable
    and the files that its constructor reads must be there. No setting of the process changes.
    `trust_code` lets it run Python code that the folder names or holds. With `grid`, the cells on
    (z,) y, x, a model of steady flow works on that finer or coarser grid of its domain.
    """
    predictor = load_predictor(Path(run), epoch, _device(device), trust_code=trust_code)
    if grid is not None:
        predictor.use_grid(grid, "grid")
    return TrainedSurrogate(predictor)


def _device(name: str) -> torch.device:
    """Unlike `claim_device`, it leaves the process's threads and current GPU as they are."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"device '{name}' is none of auto, cpu, cuda and cuda:N.") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device {name}: no such GPU is visible. Use cpu.")
    return device
