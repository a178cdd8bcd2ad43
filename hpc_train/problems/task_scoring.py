"""Scoring one split of any task, and writing this rank's prediction file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hpc_train.datasets.loader import Batch
from hpc_train.distributed.console import say
from hpc_train.geometry.grids import Array
from hpc_train.problems.task_predictor import TaskModel, keeping_random_state
from hpc_train.runfiles.predictions import RESERVED_NAMES, Schema, prediction_file
from hpc_train.training.kernels import evaluating
from hpc_train.training.meters import Meters
from hpc_train.util.errors import describe

if TYPE_CHECKING:
    from hpc_train.problems.setup import InferencePass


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
