"""Building the trainer's parts from the options, and connecting them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from hpc_train.config.structures import Interval
from hpc_train.datasets.loader import Loader
from hpc_train.distributed.communicator import Communicator
from hpc_train.probes.memory import MeasureMemory
from hpc_train.probes.phases import PhaseClock
from hpc_train.problems.base import Problem
from hpc_train.problems.setup import Setup
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runs import shared
from hpc_train.runs.callbacks import Callbacks, make_callbacks
from hpc_train.runs.options import Options
from hpc_train.runs.plans import global_batch, limits_of, make_plans
from hpc_train.runs.resume import storable
from hpc_train.runs.run_folder import RunFolderLock
from hpc_train.training.aggregators import Aggregator, make_aggregator
from hpc_train.training.best_weights import BestWeights
from hpc_train.training.callbacks.amr_net_logs import ChainLog
from hpc_train.training.callbacks.deadline import Deadline
from hpc_train.training.callbacks.progress import Reporter
from hpc_train.training.callbacks.result_files import ResultFile, StatusFile
from hpc_train.training.callbacks.save_interval import SaveInterval
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.training.checkpoint_files import Stateful
from hpc_train.training.deferral import PromptSteps, may_defer
from hpc_train.training.evaluation import Evaluator
from hpc_train.training.held_checkpoints import HeldCheckpoints
from hpc_train.training.hooks import Hook
from hpc_train.training.kernels import KernelChoice
from hpc_train.training.meters import Meters
from hpc_train.training.notifier import Notifier
from hpc_train.training.objective import Objective
from hpc_train.training.parts import Parts
from hpc_train.training.position import Position
from hpc_train.training.saving import SavePolicy, Saver
from hpc_train.training.schedule import Schedule
from hpc_train.training.stages import Stages
from hpc_train.training.steppers import StepperSettings
from hpc_train.training.stop_rules import StopRules
from hpc_train.training.sync import StopAndSaveSync
from hpc_train.training.task import for_split
from hpc_train.training.updates import Updater
from hpc_train.training.weights import ModelState, stored_weights


@dataclass(frozen=True)
class Start:
    """One start of a run, once its options are resolved and its task is built."""

    given: Options  # As the user gave them.
    options: Options
    problem: Problem[Options]
    setup: Setup
    saved: Checkpoint | None  # The one that it resumes from.
    at: Position
    paths: RunPaths
    lock: RunFolderLock
    comm: Communicator
    device: torch.device
    clock: PhaseClock


@dataclass(frozen=True)
class Learning:
    """The parts that a checkpoint restores, and that tell whether anything is left to do."""

    loader: Loader
    objective: Objective
    aggregator: Aggregator
    stages: Stages
    callbacks: Callbacks
    schedule: Schedule
    stop_rules: StopRules
    best_weights: BestWeights
    meters: Meters

    @property
    def state(self) -> dict[str, Stateful]:
        """By the name of each part's entry in a checkpoint."""
        return {
            "model": ModelState(self.objective.task.model),
            "aggregator": self.aggregator,
            "stepper": self.stages,
            "schedule": self.schedule,
            "meters": self.meters,
            **self.callbacks.state,
        }


def build_learning(start: Start, loader: Loader, *, has_hooks: bool) -> Learning:
    options, setup, comm, clock = start.options, start.setup, start.comm, start.clock
    defer = may_defer(start.device, comm, own_hooks=has_hooks)
    with comm.checking():
        objective = Objective(setup.task, setup.losses, clock)
        aggregator = make_aggregator(
            options.aggregator, options.aggregator_args, len(objective.weights), options.seed
        ).to(start.device)
        stages = _stages(start, objective, aggregator, defer)
        callbacks = make_callbacks(options, setup, objective, start.paths, comm, clock)
    schedule = Schedule(
        limits_of(options),
        stages.plans,
        batches_per_epoch=loader.batches("train"),
        evaluation_batches=sum(loader.batches(s) for s in loader.samples if s != "train"),
    )
    stop_rules = StopRules(start.at, schedule, callbacks.selection)
    best_weights = BestWeights(start.at, callbacks.selection)
    meters = Meters(objective.training_names)
    return Learning(
        loader, objective, aggregator, stages, callbacks, schedule, stop_rules, best_weights, meters
    )


def assemble(start: Start, learning: Learning, own_hooks: Sequence[Hook]) -> Parts:
    """Add the parts that write to the run folder, and connect all."""
    options, at, comm, clock, lock = start.options, start.at, start.comm, start.clock, start.lock
    loader, objective, stop_rules = learning.loader, learning.objective, learning.stop_rules
    resumed_from = start.saved.path.name if start.saved else None
    checkpoints = HeldCheckpoints(start.paths, comm.rank, at, resumed_from, lock.check)
    results = _result_file(start, learning)
    hooks = [results, *learning.callbacks.hooks, *own_hooks, *_hooks(start, learning, checkpoints)]
    sync = StopAndSaveSync(comm, hooks, at)
    notifier = Notifier(at, hooks, objective.task, learning.schedule, stop_rules, sync, checkpoints)
    every, watches = Interval.parse(options.validate_every), learning.callbacks.watches
    evaluator = Evaluator(at, comm, objective, loader, clock, stop_rules, notifier, every, watches)
    common: dict[str, Any] = {"sync": sync, "stop_rules": stop_rules, "notifier": notifier}
    steps: dict[str, Any] = {"loader": loader, "stages": learning.stages, "meters": learning.meters}
    updater = Updater(
        at=at,
        comm=comm,
        clock=clock,
        objective=objective,
        aggregator=learning.aggregator,
        schedule=learning.schedule,
        evaluator=evaluator,
        seed=options.seed,
        **steps,
        **common,
    )
    is_chained = options.run_number is not None
    saver = Saver(
        at=at,
        comm=comm,
        clock=clock,
        policy=SavePolicy(options.checkpoint_every_epochs, options.keep_every_epochs, is_chained),
        checkpoints=checkpoints,
        state=learning.state,
        constants={
            "config": storable(options),
            "problem": start.problem.name,
            **start.setup.stored,
        },
        write_results=results.catch_up,
        run_folder=lock,
        **common,
    )
    return Parts(
        position=at,
        updater=updater,
        evaluator=evaluator,
        best_weights=learning.best_weights,
        saver=saver,
        run_folder=lock,
        device=start.device,
        stall_seconds=shared.stall_seconds(options, comm),
        **steps,
        **common,
    )


def _stages(start: Start, objective: Objective, aggregator: Aggregator, defer: bool) -> Stages:
    options, task = start.options, start.setup.task

    def fresh_weights(attempt: int) -> dict[str, Any]:
        seed = int(np.random.SeedSequence([options.seed, attempt]).generate_state(1)[0])
        return stored_weights(start.setup.make_model(seed))

    reinits = 0 if options.init_from else options.max_reinits
    prompt = PromptSteps(reinits > 0, options.checkpoint_every_steps, options.profile)
    settings = StepperSettings(
        task.model,
        aggregator,
        start.comm,
        start.clock,
        objective.training_names,
        objective.term_names,
        options.precision,
        options.fp16_allreduce,
        options.gradient_predivide_factor,
        options.seed,
        KernelChoice(options.tf32, options.deterministic) if start.device.type == "cuda" else None,
        prompt if defer else None,
    )
    return Stages(
        task,
        make_plans(options, list(task.blocks())),
        settings,
        adasum=options.use_adasum,
        fresh_weights=fresh_weights,
        most_reinits=reinits,
    )


def _hooks(start: Start, learning: Learning, checkpoints: HeldCheckpoints) -> list[Hook]:
    """Those that every run has."""
    options, paths, comm = start.options, start.paths, start.comm
    deadlines = start.lock.deadlines(options.max_wall_time)
    return [
        StatusFile(paths.status, comm.rank, comm.size, checkpoints),
        *([ChainLog(paths)] if comm.is_root and options.run_number is not None else []),
        Reporter(start.setup.task.selection_metric, learning.callbacks.selection.metric, comm.rank),
        SaveInterval(options.checkpoint_every_steps, options.checkpoint_every_seconds),
        start.lock,
        *(Deadline(moment, reason, learning.schedule) for reason, moment in deadlines.items()),
    ]


def _result_file(start: Start, learning: Learning) -> ResultFile:
    setup, task, objective = start.setup, start.setup.task, learning.objective
    attributes = shared.provenance(start.options, start.problem, setup, start.comm, start.device)
    attributes |= {
        "lr_scaled": learning.stages.plans[0].rate,
        "global_batch": global_batch(start.options),
        "parameters": sum(weight.numel() for weight in task.model.parameters()),
        **{f"samples_{split}": len(data) for split, data in task.splits.items()},
        **setup.baselines,
    }
    metrics = [
        for_split(name, split)
        for split in task.splits
        for name in (objective.training_names if split == "train" else objective.names)
    ]
    watch_phases = dict.fromkeys(watch.kind for watch in learning.callbacks.watches)
    return ResultFile(
        start.paths.result(start.comm.rank, start.at.segment),
        metrics,
        [*shared.phase_names(task), "optimizer", "checkpoint", *watch_phases],
        attributes,
        MeasureMemory(start.device),
    )
