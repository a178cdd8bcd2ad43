"""Building the trainer's parts from the options, and connecting them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hpc_train.config.values import Interval
from hpc_train.datasets.loader import Loader
from hpc_train.probes.memory import MeasureMemory
from hpc_train.probes.phases import PhaseClock
from hpc_train.problems.base import Problem
from hpc_train.problems.setup import Setup
from hpc_train.runs import shared
from hpc_train.runs.amr_net import ChainLog
from hpc_train.runs.calibrating import calibrate_best, seconds_to_calibrate
from hpc_train.runs.callbacks import Callbacks
from hpc_train.runs.options import Options
from hpc_train.runs.plans import global_batch, limits_of, make_plans
from hpc_train.runs.resume import storable
from hpc_train.training.aggregators import Aggregator, make_aggregator
from hpc_train.training.callbacks.progress import Reporter
from hpc_train.training.callbacks.result_files import ResultFile, StatusFile
from hpc_train.training.callbacks.timers import Deadline, SaveInterval
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.training.evaluation import Evaluator, Watch
from hpc_train.training.held_checkpoints import HeldCheckpoints
from hpc_train.training.hooks import Hook
from hpc_train.training.meters import Meters
from hpc_train.training.notifier import Notifier, StopAndSaveSync
from hpc_train.training.objective import Objective
from hpc_train.training.position import Position
from hpc_train.training.run_folder import RunFolder
from hpc_train.training.saving import Saver
from hpc_train.training.schedule import Schedule
from hpc_train.training.stages import Stages
from hpc_train.training.state import TrainingState, stored_weights
from hpc_train.training.steppers.base import StepperSettings
from hpc_train.training.stop_rules import BestWeights, StopRules
from hpc_train.training.task import for_split
from hpc_train.training.trainer import Parts
from hpc_train.training.updates import Updater, may_defer


@dataclass(frozen=True)
class Start:
    """One start of a run, once its options are resolved and its task is built."""

    given: Options  # As the user gave them.
    options: Options
    problem: Problem[Options]
    setup: Setup
    saved: Checkpoint | None  # The checkpoint that it resumes from.
    folder: RunFolder
    clock: PhaseClock


def build_state(
    start: Start, at: Position, loader: Loader, *, has_hooks: bool
) -> tuple[TrainingState, Callbacks]:
    """Build what a checkpoint restores. Nothing is written."""
    options, setup, comm, clock = start.options, start.setup, start.folder.comm, start.clock
    defer = may_defer(clock.device, comm, own_hooks=has_hooks)
    with comm.checking():
        objective = Objective(setup.task, setup.losses, clock)
        aggregator = make_aggregator(
            options.aggregator, options.aggregator_args, len(objective.weights), options.seed
        ).to(clock.device)
        stages = _stages(start, objective, aggregator, defer)
        callbacks = Callbacks(options, setup, objective, start.folder)
    schedule = Schedule(
        limits_of(options),
        stages.plans,
        batches_per_epoch=loader.batches("train"),
        evaluation_batches=sum(loader.batches(s) for s in loader.samples if s != "train"),
        held_out_cost=setup.task._held_out_cost,
    )
    state = TrainingState(
        at,
        comm,
        clock,
        loader,
        objective,
        aggregator,
        stages,
        schedule,
        StopRules(at, schedule, callbacks.selection),
        BestWeights(at, callbacks.selection),
        Meters(objective.training_names),
        callbacks.stateful,
    )
    return state, callbacks


def assemble(start: Start, state: TrainingState, added: Callbacks, hooks: Sequence[Hook]) -> Parts:
    """Add the parts that write to the run folder, and connect them all."""
    options, folder, comm = start.options, start.folder, state.comm
    is_chained = options.run_number is not None
    checkpoints = HeldCheckpoints(folder, state.at, start.saved.path.name if start.saved else None)
    results = _result_file(start, state, added.watches)
    deadlines = folder.deadlines(options.max_wall_time)
    hooks = [
        results,
        *added.hooks,
        *hooks,
        StatusFile(folder.paths.status, comm.rank, comm.size, checkpoints),
        *([ChainLog(folder.paths)] if comm.is_root and is_chained else []),
        Reporter(start.setup.task.selection_metric, added.selection.metric, comm.rank),
        SaveInterval(options.checkpoint_every_steps, options.checkpoint_every_seconds),
        folder,
        *(Deadline(moment, reason, state.schedule) for reason, moment in deadlines.items()),
    ]
    sync = StopAndSaveSync(comm, hooks, state.at)
    notifier = Notifier(state, hooks, sync, checkpoints)
    evaluator = Evaluator(state, notifier, Interval.parse(options.validate_every), added.watches)
    save_every, profiled = options.checkpoint_every_steps, options.profile
    updater = Updater(state, evaluator, sync, notifier, options.seed, save_every, profiled)
    stored = {"config": storable(options), "problem": start.problem.name, **start.setup.stored}
    saver = Saver(state, options, is_chained, stored, checkpoints, results.catch_up, sync, notifier)
    stall_seconds = shared.stall_seconds(options, comm)
    state.schedule.calibration_seconds = seconds_to_calibrate(
        start.setup, options.time_budget, comm
    )
    calibrate = partial(calibrate_best, start.setup, folder.paths.root, comm)
    return Parts(state, updater, sync, evaluator, notifier, saver, folder, stall_seconds, calibrate)


def _stages(start: Start, objective: Objective, aggregator: Aggregator, defer: bool) -> Stages:
    options, task, comm = start.options, start.setup.task, start.folder.comm
    metrics, terms = objective.training_names, objective.term_names

    def fresh_weights(attempt: int) -> dict[str, Any]:
        seed = int(np.random.SeedSequence([options.seed, attempt]).generate_state(1)[0])
        return stored_weights(start.setup.make_model(seed))

    settings = StepperSettings(
        task.model, aggregator, comm, start.clock, metrics, terms, options, options.seed, defer
    )
    plans = make_plans(options, list(task.blocks()))
    reinits = 0 if options.init_from else options.max_reinits
    return Stages(task, plans, settings, options.use_adasum, fresh_weights, reinits)


def _result_file(start: Start, state: TrainingState, watches: Sequence[Watch]) -> ResultFile:
    setup, task, objective = start.setup, start.setup.task, state.objective
    comm, device = state.comm, state.clock.device
    attributes = shared.provenance(start.options, start.problem, setup, comm, device) | {
        "lr_scaled": state.stages.plans[0].rate,
        "global_batch": global_batch(start.options),
        "parameters": sum(weight.numel() for weight in task.model.parameters()),
        **{f"samples_{split}": setup.sample_count(split) for split in task.splits},
        **setup.baselines,
    }
    metrics = [
        for_split(name, split)
        for split in task.splits
        for name in (objective.training_names if split == "train" else objective.names)
    ]
    watch_phases = dict.fromkeys(watch.kind for watch in watches)
    phases = [*shared.phase_names(task), "optimizer", "checkpoint", *watch_phases]
    path = start.folder.paths.result(comm.rank, state.at.segment)
    return ResultFile(path, metrics, phases, attributes, MeasureMemory(device))
