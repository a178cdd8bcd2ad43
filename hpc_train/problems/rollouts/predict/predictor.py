"""`RolloutPredictor`: rolls out from given frames. The checkpoint has all that it needs."""

import operator
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from hpc_train.datasets.loader import Batch
from hpc_train.problems.latents import LatentReader
from hpc_train.problems.predictor import ExportPlan, Predictor
from hpc_train.problems.rollouts.history import HISTORY, TrajectoryHistory
from hpc_train.problems.rollouts.model import has_blown_up
from hpc_train.problems.rollouts.options import RolloutOptions
from hpc_train.problems.rollouts.predict.results import Results
from hpc_train.problems.rollouts.predict.step import PhysicalStep
from hpc_train.problems.rollouts.space import LIVE
from hpc_train.problems.rollouts.trajectories import Pace
from hpc_train.problems.rollouts.trust.judging import judge, why_none
from hpc_train.problems.trust.estimate import Trust
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.util.errors import InputError, RunError, suggest
from hpc_train.util.float32 import float32_precision

# An exported step is judged by its usual change, but float32 resolves none below this share of a
# target's spread.
_LEAST_JUDGED_CHANGE = 0.05


class RolloutPredictor(Predictor):
    model: PhysicalStep
    predict_flags: ClassVar[tuple[str, ...]] = ("set", "reynolds", "start", "steps")

    def __init__(
        self, saved: Checkpoint, options: RolloutOptions, device: torch.device, step: PhysicalStep
    ) -> None:
        self.pace, self.history = Pace.of(options), saved.read(HISTORY, TrajectoryHistory)
        super().__init__(saved, options.model_name, device)
        self.load_weights(step.model, saved)
        self.model, self.scaling = step.to(device).eval(), step.model.scaling
        self.inputs, self.targets = tuple(step.dtypes), step.targets
        self.time_step = self.history.time_step * self.pace.stride
        self.public_attributes = {"history": self.pace.history, "time_step": self.time_step}

    @property
    def trust(self) -> Trust:
        return self._trust

    @trust.setter
    def trust(self, trust: Trust) -> None:
        """Where `infer` could not calibrate the run either, its note says why."""
        reason = "" if trust.members else why_none(self.history)
        self._trust = replace(trust, lacking=reason) if reason else trust

    @abstractmethod
    def begin(self, inputs: dict[str, Any]) -> tuple[PhysicalStep, Batch, bool]:
        """Check a user's inputs. Gives the step that takes them, the inputs with a batch axis, and
        whether any came with one."""

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        if inputs.get("steps") is None:
            raise InputError("Say how many steps to predict, as in steps=100.")
        frames, is_batch, results = self._roll_out(inputs)
        found = list(frames)
        stack: Any = torch.stack if _device_of(inputs) else np.stack
        whole = {n: stack([own.pop(n) for own in found], int(is_batch)) for n in [*found[0]]}
        return results.of(whole, np.arange(len(found))) if results else whole

    def frames(self, inputs: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        frames, _, results = self._roll_out(inputs)
        return map(results.of, frames, count()) if results else frames

    def _roll_out(
        self, inputs: Mapping[str, Any]
    ) -> tuple[Iterator[dict[str, Any]], bool, Results | None]:
        """It checks the inputs at once, and not when the first frame is asked for."""
        inputs = dict(inputs)
        numbers, device = _step_numbers(inputs.pop("steps", None)), _device_of(inputs)
        step, named, is_batch = self.begin(inputs)
        with self.precisely():
            prepared = step.model.prepare(case := step.case(named))
        given = step.scaled(named, live := prepared[LIVE])
        for name, channel in zip(self.targets, given.unbind(2), strict=True):
            if not channel.isfinite().all():
                raise InputError(f"{name} is NaN or infinite in the fluid.")
        states, limits = step.model.roll_out(given, prepared), step.model.limits(given)
        results, doubts = None, step.warnings
        # torch.func lets no tensor become an array, and takes only a plain dict.
        if not any(t.requires_grad or unpack_dual(t).tangent is not None for t in named.values()):
            judged = []
            for n, start in enumerate(given.cpu().numpy()):
                own = {name: values[n].cpu().numpy() for name, values in case.items()}
                known = [*step.warnings, *step.input_warnings(own)]
                judged.append(judge(self.trust, step.model, step.targets, own, start, known))
            results = Results(self.trust, step, judged, is_batch)
            doubts = list(dict.fromkeys(text for own in judged for text in own.warnings))
        for text in doubts:
            warnings.warn(text, stacklevel=4)

        def frames() -> Iterator[dict[str, Any]]:
            for number in numbers:
                with self.precisely():  # Between two frames, the caller's own settings hold.
                    state = next(states)
                if (blown_up := has_blown_up(state, limits)).any():
                    which = f" of sample {int(blown_up.nonzero()[0])}" if is_batch else ""
                    raise RunError(f"The rollout{which} blew up in step {number}.")
                found = step.restored(state, live).items()
                yield {
                    name: own.to(device) if device else own.detach().cpu().numpy()
                    for name, own in (found if is_batch else ((n, own[0]) for n, own in found))
                }

        return frames(), is_batch, results

    @contextmanager
    def precisely(self) -> Iterator[None]:
        with float32_precision(self.device), torch.autocast(self.device.type, enabled=False):
            yield

    def tensors(self, inputs: Mapping[str, Any], names: Sequence[str]) -> Batch:
        """The inputs, which must have exactly these names, on the model's device."""
        known = f"The run takes {', '.join(self.inputs)} and steps."
        if unknown := [name for name in inputs if name not in names]:
            near = suggest(unknown[0], [*names, "steps"])
            raise InputError(f"There is no input {unknown[0]}. {known}{near}")
        if missing := [name for name in names if name not in inputs]:
            raise InputError(f"No value was given for {', '.join(missing)}. {known}")
        return {name: _as_tensor(name, inputs[name]).to(self.device) for name in names}

    def checked_frames(self, name: str, value: Tensor, places: tuple[int, ...]) -> Tensor:
        """On `(history, *places)`, with or without a batch axis in front."""
        shape = (self.pace.history, *places)
        if self.pace.history == 1 and value.shape == places:
            value = value[None]
        if value.shape[-len(shape) :] != shape or value.dim() > len(shape) + 1:
            raise InputError(
                f"{name} has the shape {tuple(value.shape)}, and the run needs {shape}, or that "
                f"with a batch axis in front. Its first axis has the last {self.pace.history} "
                f"frames, oldest first and {self.time_step:g} apart."
            )
        return value

    def export_plan(
        self, example: Callable[[int], Batch], metadata: Mapping[str, Any]
    ) -> ExportPlan:
        step, scaling, anchors = self.model, self.scaling, self.model.anchor_names
        self.inputs = (*step.dtypes, *anchors)

        def with_anchors(count: int) -> Batch:
            named = example(count)
            return named | {name: named[own][:, 0].roll(1, -1) for name, own in anchors.items()}

        changes = np.maximum(scaling.changes, _LEAST_JUDGED_CHANGE) * scaling.scales
        own = {
            "history": self.pace.history,
            "time_step": self.time_step,
            "time_stride": self.pace.stride,
            "time_units": self.history.time_units,
            "dtypes": {name: str(own).removeprefix("torch.") for name, own in step.dtypes.items()},
            "anchors": anchors,
            "blow_up_limits": step.blow_up_limits(),
        }
        spreads = dict(zip(step.targets, changes.tolist(), strict=True))
        return ExportPlan(with_anchors, spreads, {**own, **metadata}, spread_name="usual change")

    def latent_reader(self, splits: Sequence[str], layer: str | None) -> LatentReader:
        raise InputError(
            f"embed maps the shots of a steady set, and {self.weights[0].run} was trained on "
            "trajectories. `hpc-train report` shows which of them have the largest errors."
        )


def with_one_batch_size(named: Batch, own_axes: Mapping[str, int]) -> tuple[Batch, bool]:
    """`own_axes` counts each one's axes without the batch. Also says whether any had that axis."""
    sizes = {len(own) for name, own in named.items() if own.dim() > own_axes[name]}
    if len(sizes - {1}) > 1 or 0 in sizes:
        raise InputError(f"The inputs have {sorted(sizes)} samples; give each as many, or 1.")
    size = max(sizes, default=1)
    batch = {n: own.expand(size, *own.shape[own.dim() - own_axes[n] :]) for n, own in named.items()}
    return batch, bool(sizes)


def _step_numbers(steps: Any) -> Iterator[int]:
    if steps is None:
        return count(1)
    with suppress(TypeError):
        if operator.index(steps) > 0:
            return iter(range(1, steps + 1))
    raise InputError(f"steps must be a whole number from 1 up, and is {steps!r}.")


def _device_of(inputs: Mapping[str, Any]) -> torch.device | None:
    """Where the results go. Without a tensor among the inputs, they are NumPy arrays."""
    return next((own.device for own in inputs.values() if isinstance(own, Tensor)), None)


def _as_tensor(name: str, value: Any) -> Tensor:
    """Float32 stays, and all else becomes float64. A masked value becomes NaN."""
    if isinstance(value, Tensor):
        return value if value.dtype == torch.float32 else value.double()
    try:
        kind = "f4" if getattr(value, "dtype", None) == np.float32 else "f8"
        return torch.from_numpy(np.ma.array(value, kind, copy=True, order="C").filled(np.nan))
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number, an array or a tensor.") from None
