"""Building a user's own task, and refusing one that breaks the contract of `Task`."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn

from hpc_train.config import plugins
from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.distributed.console import say
from hpc_train.probes.phases import PhaseClock
from hpc_train.problems.base import CheckRequest
from hpc_train.problems.custom.options import CustomOptions
from hpc_train.problems.regroup import regrouped
from hpc_train.problems.setup import Setup, SetupContext, refuse_changed_data, seeded, wanted_splits
from hpc_train.runfiles.paths import SPLITS
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.training.objective import Objective
from hpc_train.training.task import Task
from hpc_train.util.errors import InputError


def make_task(options: CustomOptions, seed: int) -> Task:
    """`seed` draws the weights. The task is always told the run's own, so that its data stay."""
    offered = {"seed": options.seed, "data_dir": options.data_dir}
    with seeded(seed):
        task = plugins.build(str(options.task), "task", Task, options.task_args, offered)  # type: ignore[type-abstract]
    splits = getattr(task, "splits", None)
    if not isinstance(getattr(task, "model", None), nn.Module):
        raise InputError(f"task {options.task} must set `model` to a torch module.")
    if not isinstance(splits, Mapping) or not {"train"} <= splits.keys() <= set(SPLITS):
        raise InputError(
            f"task {options.task} must set `splits` to a dict with `train`, and any of "
            "`validation` and `test`."
        )
    if empty := [split for split, data in splits.items() if not len(data)]:
        raise InputError(f"task {options.task} has no samples in its {empty[0]} split.")
    task.splits = {split: splits[split] for split in SPLITS if split in splits}
    return task


def training_setup(
    options: CustomOptions, saved: Checkpoint | None, context: SetupContext
) -> Setup:
    comm = context.comm
    with comm.checking():
        task = make_task(options, options.seed)
        task.model.to(context.device)
    # Of the task's own splits, so that all the folds of a study have one fingerprint.
    sizes = {split: str(len(data)) for split, data in task.splits.items()}
    sizes_by_rank = comm.allgather(sizes)
    with comm.checking():
        if any(other != sizes for other in sizes_by_rank):
            raise InputError(f"task {options.task} must give all ranks the same, whole splits.")
        if saved:
            refuse_changed_data(saved.entries["sizes"], sizes, str(options.task), context.run)
        task.splits = regrouped(task.splits, options)
    counts = ", ".join(f"{len(data)} {split}" for split, data in task.splits.items())
    return Setup(
        task=task,
        description=f"Task: {options.task}: {counts}.",
        digests=sizes,
        make_model=lambda seed: make_task(options, seed).model,
        in_memory=options.loading != "stream",
        stored={"sizes": sizes},
        losses=options.losses,
    )


def inference_setup(
    options: CustomOptions, saved: Checkpoint, context: SetupContext, splits: tuple[str, ...]
) -> Setup:
    # Splits that were drawn again from other sizes would hold out samples that the run trained on.
    is_drawn = options.split_seed is not None or options.folds is not None
    setup = training_setup(options, saved if is_drawn else None, context)
    with context.comm.checking():
        setup.task.splits = wanted_splits(setup.task.splits, splits, str(options.task))
    return setup


def check_task(options: CustomOptions, request: CheckRequest) -> None:
    if request.plot or request.unlabelled:
        raise InputError("--plot and --unlabelled are not for a task of your own. Leave them out.")
    cpu = torch.device("cpu")
    setup = training_setup(options, None, SetupContext(Path(), SerialCommunicator(), cpu))
    say(setup.description)
    objective = Objective(setup.task, setup.losses, PhaseClock(cpu))
    say(f"Its first samples can be scored. Loss terms: {', '.join(objective.weights)}.")
