"""Predicting and scoring with any task whose inputs and targets are arrays of fixed shapes."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from hpc_train.datasets.loader import Batch
from hpc_train.distributed.console import say
from hpc_train.geometry.grids import Array
from hpc_train.problems.array_predictor import ArrayPredictor
from hpc_train.problems.predictor import ExportPlan, PredictJob, PredictRequest
from hpc_train.problems.task_files import TaskJob
from hpc_train.runfiles.prediction_writer import RESERVED_NAMES, Schema, prediction_file
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.training.kernels import evaluating
from hpc_train.training.meters import Meters
from hpc_train.training.task import Task
from hpc_train.util.errors import InputError, describe

if TYPE_CHECKING:
    from hpc_train.problems.setup import InferencePass

_HOOK = 'a method predict_targets(self, batch) that returns, say, {"y": self.model(batch["x"])}'
_TRIAL_SAMPLES = 2
_SPREAD_SAMPLES = 16
_LEAST_SPREAD = 0.01  # Of a target's size, so that rounding cannot fail a nearly constant one.


class TaskModel(nn.Module):
    """A task's `predict_targets` as a module. Raises `InputError` if the task has none that works.

    It is tried on two samples. `inputs` and `outputs` hold the tensors of the first.
    """

    def __init__(self, task: Task, device: torch.device) -> None:
        super().__init__()
        self.model = task.model  # As a submodule, so that tracing finds the weights.
        self.eval()
        task_name, batch = type(task).__name__, _first_samples(task, _TRIAL_SAMPLES, device)
        with torch.no_grad(), keeping_random_state(device):
            has_hook = type(task).predict_targets is not Task.predict_targets
            predict = task.predict_targets if has_hook else _model_as_predictor(task, batch)
            if predict is None:
                raise InputError(f"{task_name} does not say what it predicts. Give it {_HOOK}.")
            watched = _WatchedBatch(_cloned(batch))
            outputs = predict(watched)  # type: ignore[arg-type]
        inputs = {name: values for name, values in batch.items() if name in watched.read}
        if not (inputs and isinstance(outputs, Mapping) and outputs):
            raise InputError(f"{task_name} must read an input from the batch in {_HOOK}.")
        _check_outputs(f"{task_name}.predict_targets", batch, inputs, outputs)
        self._predict = predict
        self.inputs = {name: values[0] for name, values in inputs.items()}
        self.outputs = {name: _as_float(values[0]) for name, values in outputs.items()}
        self.labelled = [name for name in outputs if name in batch]  # Those that have a truth.

    def forward(self, batch: Batch) -> Batch:
        # The task gets copies, since it may change its inputs in place.
        found = self._predict({name: batch[name].clone() for name in self.inputs})
        return {name: _as_float(found[name]) for name in self.outputs}


def _check_outputs(where: str, batch: Batch, inputs: Batch, outputs: Mapping[str, Tensor]) -> None:
    for name, values in (*inputs.items(), *outputs.items()):
        if not torch.is_tensor(values) or values.shape[:1] != (_TRIAL_SAMPLES,):
            raise InputError(f"{where}: '{name}' must be a tensor with the samples on axis 0.")
    for name in outputs:
        if not (isinstance(name, str) and name[:1].isalnum() and name.isprintable()) or "/" in name:
            raise InputError(f"{where}: '{name}' cannot name a variable in the prediction files.")
        if name in inputs:
            raise InputError(f"{where} reads '{name}' and also returns it. Rename the result.")
        if name in batch and outputs[name].shape != batch[name].shape:
            raise InputError(
                f"{where} gives '{name}' the shape {tuple(outputs[name].shape)}, and the batch's "
                f"'{name}' has {tuple(batch[name].shape)}. Reshape the result, or rename it."
            )


def keeping_random_state(device: torch.device) -> Any:
    """A context after which torch's random numbers go on as if it had drawn none."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


class TaskPredictor(ArrayPredictor):
    """It needs the task itself, and so the task's code and whatever its constructor reads."""

    def __init__(self, task: Task, saved: Checkpoint, device: torch.device) -> None:
        super().__init__(saved, type(task).__name__, device)
        self.load_weights(task.model, saved)
        self.model = own = TaskModel(task, device)
        self._task, self._samples = task, own.inputs | own.outputs
        self.inputs, self.targets = tuple(own.inputs), tuple(own.outputs)
        self.positional_input = self.inputs[0] if len(self.inputs) == 1 else None

    def checked_input(self, name: str, value: Tensor) -> tuple[Tensor, bool]:
        sample = self._samples[name]
        typed = value.to(sample.dtype)
        if not sample.is_floating_point() and (typed != value).any():
            kind = "0 or 1" if sample.dtype == torch.bool else f"whole numbers of {sample.dtype}"
            raise InputError(f"{name} must hold {kind}.")
        is_number = sample.numel() == 1  # Its axes of length 1 may be left out.
        if value.shape == sample.shape or (is_number and value.dim() == 0):
            return typed.reshape(1, *sample.shape), False
        if value.shape[1:] == sample.shape or (is_number and value.dim() == 1):
            return typed.reshape(len(value), *sample.shape), True
        raise InputError(
            f"{name} has the shape {tuple(value.shape)}, and the run needs {tuple(sample.shape)}, "
            "or that with a batch axis in front."
        )

    def plan_predict(self, request: PredictRequest) -> PredictJob:
        return TaskJob(self, self._samples, request)

    def plan_export(self) -> ExportPlan:
        example = partial(_first_samples, self._task, device=self.device)
        with torch.no_grad():
            found = self.model(example(_SPREAD_SAMPLES))
        spreads = {
            name: max(found[name].std().item(), _LEAST_SPREAD * found[name].abs().mean().item())
            for name in self.targets
        }
        shapes = {name: [*own.shape] for name, own in self._samples.items()}
        return ExportPlan(example, spreads, {"shapes": shapes})


class _WatchedBatch(UserDict[str, Tensor]):
    """A batch that notes which of its entries are read."""

    read: frozenset[str] = frozenset()

    def __getitem__(self, name: str) -> Tensor:
        self.read |= {name}
        return self.data[name]


def _model_as_predictor(task: Task, batch: Batch) -> Callable[[Batch], Batch] | None:
    """The default for `predict_targets`, if `score` leaves no doubt about it.

    `score` must call the model once, on entries of the batch as they are. And exactly one other
    entry must bring a loss to zero when it is set to the model's output: that shows the output to
    be this entry's prediction, in its units.
    """
    calls, given = [], _cloned(batch)
    names = {id(values): name for name, values in given.items()}

    def note(_: nn.Module, args: tuple[Any, ...], keywords: dict[str, Any], output: Any) -> None:
        calls.append((args, keywords, output.clone() if torch.is_tensor(output) else None))

    with task.model.register_forward_hook(note, with_kwargs=True):
        losses = task.score(given).losses
    if len(calls) != 1:
        return None
    args, keywords, output = calls[0]
    if output is None or not all(id(value) in names for value in (*args, *keywords.values())):
        return None
    by_position = [names[id(value)] for value in args]
    by_keyword = {keyword: names[id(value)] for keyword, value in keywords.items()}

    def run_model(batch: Batch) -> Any:
        named = {keyword: batch[name] for keyword, name in by_keyword.items()}
        return task.model(*(batch[name] for name in by_position), **named)

    def is_target(name: str) -> bool:
        truth = batch[name]
        if truth.numel() != output.numel() or not truth.is_floating_point():
            return False
        perfect = task.score(_cloned(batch) | {name: output.reshape(truth.shape).to(truth)}).losses
        return any(losses[term].any() and not perfect[term].any() for term in losses)

    # `score` may have changed the inputs in place, and an output of zeros would prove nothing.
    if not (output.any() and torch.allclose(run_model(_cloned(batch)), output)):
        return None
    inputs = {*by_position, *by_keyword.values()}
    targets = [name for name in batch if name not in inputs and is_target(name)]
    if len(targets) != 1:
        return None
    target, shape = targets[0], batch[targets[0]].shape[1:]
    return lambda batch: {target: run_model(batch).reshape(-1, *shape)}


def _first_samples(task: Task, count: int, device: torch.device) -> Batch:
    """A split with fewer samples is repeated."""
    data = next(iter(task.splits.values()))
    batch = task.collate([data[index % len(data)] for index in range(count)])
    return {name: values.to(device) for name, values in batch.items()}


def _cloned(batch: Batch) -> Batch:
    return {name: values.clone() for name, values in batch.items()}


def _as_float(values: Tensor) -> Tensor:
    return values if values.dtype == torch.float64 else values.float()


def score_task(job: InferencePass, split: str, names: Sequence[str]) -> dict[str, float]:
    """The split's means over all ranks. The file always gets each sample's scores.

    The predictions take a second pass, so that a task which gives none is still scored.
    """
    means, scores = _score(job, split)
    shots = [names[index] for index in job.loader.own_indices(split)]
    fault = None
    try:
        with evaluating(), keeping_random_state(job.clock.device):
            _write_predictions(job, split, shots, scores)
    except Exception as error:  # The user's code may raise anything.
        fault = describe(error)
    # The ranks' files must have the same variables.
    if faults := [own for own in job.comm.allgather(fault) if own]:
        say(f"The {split} files hold each sample's scores, but no predictions. {faults[0]}")
        schema = Schema(scores=list(scores))
        with prediction_file(job.predictions, len(shots), schema, job.attributes) as file:
            file.append(shots, scores)
    return means


def _score(job: InferencePass, split: str) -> tuple[dict[str, float], dict[str, Array]]:
    """The split's means, and the scores of each of this rank's samples."""
    names = job.objective.names
    meters = Meters(names, job.clock.device)
    columns: dict[str, list[float]] = {name: [] for name in names if name not in RESERVED_NAMES}
    with evaluating():
        for batch in _batches(job, split):
            meters.add(metrics := job.objective(batch, split).metrics)
            absent = [np.nan] * len(metrics["loss"])
            for name, column in columns.items():
                column += metrics[name].tolist() if name in metrics else absent
    with job.clock.phase("allreduce"):
        job.comm.sum_(meters.totals)
    scores = {name.replace("_{split}", ""): np.array(own) for name, own in columns.items()}
    return meters.means(split), scores


def _write_predictions(
    job: InferencePass, split: str, shots: list[str], scores: Mapping[str, Array]
) -> None:
    model = TaskModel(job.objective.task, job.clock.device)
    schema = Schema(scores=list(scores))
    for name, sample in model.outputs.items():
        kinds = ("", "_hat") if name in model.labelled else ("_hat",)
        schema.add_array(name, kinds, sample.cpu().numpy())
    with prediction_file(job.predictions, len(shots), schema, job.attributes) as file:
        for batch in _batches(job, split):
            with job.clock.phase(f"write_{split}"):
                found = {f"{name}_hat": own for name, own in model(batch).items()}
                found |= {name: batch[name].double() for name in model.labelled}
                arrays = {name: values.cpu().numpy() for name, values in found.items()}
                rows = slice(file.count, file.count + len(next(iter(arrays.values()))))
                file.append(shots[rows], arrays | {name: own[rows] for name, own in scores.items()})


def _batches(job: InferencePass, split: str) -> Iterator[Batch]:
    for share in job.loader.shares(split, job.clock):
        yield from share.micro_batches
