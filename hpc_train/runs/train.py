"""Building the parts of a training run, fresh or from its checkpoint."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from hpc_train.config import plugins
from hpc_train.config.structures import Interval
from hpc_train.datasets.loader import Loader
from hpc_train.distributed import console
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.world import abort
from hpc_train.probes.memory import MeasureMemory
from hpc_train.probes.phases import PhaseClock
from hpc_train.problems.steady.dataset import refuse_changed_data
from hpc_train.runfiles.paths import SPLITS, RunPaths
from hpc_train.runs import amr_net, shared, trust
from hpc_train.runs.announcement import announce
from hpc_train.runs.callbacks import Observers, make_observers
from hpc_train.runs.compilation import compile_network
from hpc_train.runs.defaults import with_defaults
from hpc_train.runs.init_from import load_weights
from hpc_train.runs.options import Options
from hpc_train.runs.plans import global_batch, limits_of, make_plans
from hpc_train.runs.problem import Problem, flow_problem, users_problem
from hpc_train.runs.resume import for_training, refuse_smaller_budget, storable
from hpc_train.runs.run_folder import RunFolderLock
from hpc_train.runs.segments import (
    can_resume,
    complete_result_files,
    enter_segment,
    open_folder,
    report_done,
)
from hpc_train.runs.unused_options import refuse_keeping_the_worst, unused_warnings
from hpc_train.training.aggregators import Aggregator, make_aggregator
from hpc_train.training.best_weights import BestWeights
from hpc_train.training.callbacks.amr_net_logs import ChainLog
from hpc_train.training.callbacks.deadline import Deadline
from hpc_train.training.callbacks.progress import Reporter
from hpc_train.training.callbacks.result_files import ResultFile, StatusFile
from hpc_train.training.callbacks.save_interval import SaveInterval
from hpc_train.training.checkpoint import load_checkpoint
from hpc_train.training.checkpoint_files import CheckpointFolder, Stateful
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
from hpc_train.util.errors import InputError
from hpc_train.util.stall_guard import stall_guard

# Without a budget, a run takes enough epochs for this many updates, within these bounds.
_DEFAULT_STEPS, _DEFAULT_EPOCHS = 3000, (30, 500)


def build_parts(
    options: Options,
    paths: RunPaths,
    comm: Communicator,
    device: torch.device,
    hooks: Sequence[Hook],
    *,
    published_style: bool,
) -> Parts | None:
    """Nothing is written before every check has passed, nor for a run that is done already."""
    console.log_to(None)
    CheckpointFolder(paths.checkpoints).write_held()  # As when a notebook's cell is run again.
    tenancy, parts = RunFolderLock(paths, comm), None
    try:
        tenancy.enter()
        with stall_guard(shared.stall_seconds(options, comm, starting=True), abort):
            parts = _Start(options, paths, tenancy, comm, device).build(hooks, published_style)
    finally:
        if parts is None:
            tenancy.leave()
    return parts


class _Start:
    def __init__(
        self,
        options: Options,
        paths: RunPaths,
        tenancy: RunFolderLock,
        comm: Communicator,
        device: torch.device,
    ) -> None:
        self._paths, self._tenancy, self._comm, self._device = paths, tenancy, comm, device
        resumes = comm.on_root(lambda: can_resume(paths, options.run_number))
        self._saved = saved = load_checkpoint(paths.root, "newest", comm) if resumes else None
        self._checkpoint = saved.path.name if saved else None
        self._at = saved.position if saved else Position()
        self._clock = PhaseClock(device)
        self._given = options
        with comm.checking():
            self._options = self._settle(options)

    def build(self, hooks: Sequence[Hook], published_style: bool) -> Parts | None:
        comm, paths, at, saved, clock = self._comm, self._paths, self._at, self._saved, self._clock
        problem = self._problem()
        options, task = problem.options, problem.task
        loaded = []
        if options.init_from and not saved:
            facts = {"config": options.plain(), **problem.facts}
            loaded = load_weights(task, options.init_from, facts, comm)
        last_on_disk = comm.on_root(paths.last_segment)
        loader = shared.make_loader(problem, comm, self._device, global_batch(options))
        defer = may_defer(self._device, comm, own_hooks=bool(hooks or options.hooks))
        with comm.checking():
            is_current = enter_segment(at, options.run_number, last_on_disk)
            self._options = options = _with_total_epochs(options, loader.batches("train"), at)
            objective = Objective(task, options.losses if options.task else None, clock)
            aggregator = make_aggregator(
                options.aggregator, options.aggregator_args, len(objective.weights), options.seed
            ).to(self._device)
            stages = self._stages(problem, objective, aggregator, defer)
            observers = make_observers(options, objective, paths, comm, clock, problem.facts)
            if not saved and _is_error(observers.selection.metric, objective, options):
                refuse_keeping_the_worst(options, observers.selection.metric)
        schedule = _make_schedule(options, stages, loader)
        stop_rules = StopRules(at, schedule, observers.selection)
        best_weights = BestWeights(at, observers.selection)
        meters = Meters(objective.training_names)
        state: dict[str, Stateful] = {
            "model": ModelState(task.model),
            "aggregator": aggregator,
            "stepper": stages,
            "schedule": schedule,
            "meters": meters,
            **observers.state,
        }
        if warning := amr_net.ignored_weights_warning(self._given):
            console.say(warning)
        if not self._resume(state, stages, stop_rules, best_weights, is_current):
            return None

        comm.on_root(lambda: open_folder(paths, options))
        complete_result_files(paths, at, comm)
        console.log_to(paths.log(at.segment))
        for line in (problem.description, shared.describe_ranks(comm, self._device), *loaded):
            console.say(line)
        announce(options, objective, stages, paths, at, self._checkpoint)
        for line in unused_warnings(
            self._given, options, saved.options if saved else None, _not_taken(options)
        ):
            console.say(line)
        if published_style and not saved and (note := amr_net.preset_note(self._given, options)):
            console.say(note)
        compile_network(task, options)
        deadlines = self._tenancy.deadlines(options.max_wall_time)
        results = self._result_file(problem, objective, stages, observers)
        checkpoints = HeldCheckpoints(paths, comm.rank, at, self._checkpoint, self._tenancy.check)
        all_hooks = [
            results,
            *observers.hooks,
            *hooks,
            StatusFile(paths.status, comm.rank, comm.size, checkpoints),
            *([ChainLog(paths)] if comm.is_root and options.run_number is not None else []),
            Reporter(task.selection_metric, observers.selection.metric, comm.rank),
            SaveInterval(options.checkpoint_every_steps, options.checkpoint_every_seconds),
            self._tenancy,
            *(Deadline(moment, reason, schedule) for reason, moment in deadlines.items()),
        ]
        sync = StopAndSaveSync(comm, all_hooks, at)
        notifier = Notifier(at, all_hooks, task, schedule, stop_rules, sync, checkpoints)
        every = Interval.parse(options.validate_every)
        evaluator = Evaluator(
            at, comm, objective, loader, clock, stop_rules, notifier, every, observers.watches
        )
        common: dict[str, Any] = {"at": at, "comm": comm, "clock": clock, "sync": sync}
        common |= {"stop_rules": stop_rules, "notifier": notifier}
        updater = Updater(
            objective=objective,
            aggregator=aggregator,
            loader=loader,
            stages=stages,
            schedule=schedule,
            meters=meters,
            evaluator=evaluator,
            seed=options.seed,
            **common,
        )
        is_chained = options.run_number is not None
        saver = Saver(
            policy=SavePolicy(
                options.checkpoint_every_epochs, options.keep_every_epochs, is_chained
            ),
            checkpoints=checkpoints,
            state=state,
            constants={"config": storable(options), **problem.facts},
            write_results=results.catch_up,
            run_folder=self._tenancy,
            **common,
        )
        return Parts(
            position=at,
            loader=loader,
            stages=stages,
            meters=meters,
            updater=updater,
            sync=sync,
            evaluator=evaluator,
            best_weights=best_weights,
            stop_rules=stop_rules,
            notifier=notifier,
            saver=saver,
            run_folder=self._tenancy,
            device=self._device,
            stall_seconds=shared.stall_seconds(options, comm),
        )

    def _settle(self, options: Options) -> Options:
        """Fill in what follows from the launch and from the run so far."""
        comm = self._comm
        if self._saved:
            options = for_training(options, self._saved.options, self._paths.root)
        options = options.updated({"run_dir": self._paths.root})
        options = with_defaults(options, comm.size)
        trust.check_stored_names(self._given, options)
        if not self._saved:
            refuse_keeping_the_worst(options)
        if options.use_adasum and not comm.supports_adasum:
            raise InputError(
                f"use_adasum needs Horovod with MPI, and this launch uses {comm.name}. Start it "
                "with `horovodrun --mpi` or `mpirun`."
            )
        if options.use_adasum and comm.size.bit_count() != 1:
            raise InputError(f"use_adasum needs a power of two of ranks, not {comm.size}.")
        if options.cuda_graphs and self._device.type != "cuda":
            raise InputError("cuda_graphs needs a CUDA device. On the CPU, try compile.")
        on_gpu = self._device.type == "cuda"
        if on_gpu and options.precision == "bf16" and not torch.cuda.is_bf16_supported(False):
            raise InputError("precision bf16: this GPU would only emulate it. Use fp32 or fp16.")
        return options

    def _problem(self) -> Problem:
        options, saved, run, comm = self._options, self._saved, self._paths.root, self._comm
        if not options.task:
            stop = self._tenancy.stop_if_asked
            return flow_problem(options, saved, run, comm, self._device, stop)
        problem = users_problem(options, comm, self._device)
        with comm.checking():
            if saved:
                refuse_changed_data(saved.entries["sizes"], problem.digests, options.task, run)
        return problem

    def _stages(
        self, problem: Problem, objective: Objective, aggregator: Aggregator, defer: bool
    ) -> Stages:
        options, task = self._options, problem.task

        def fresh_weights(attempt: int) -> dict[str, Any]:
            seed = int(np.random.SeedSequence([options.seed, attempt]).generate_state(1)[0])
            return stored_weights(problem.make_model(seed))

        reinits = 0 if options.init_from else options.max_reinits
        prompt = PromptSteps(reinits > 0, options.checkpoint_every_steps, options.profile)
        setting = StepperSettings(
            task.model,
            aggregator,
            self._comm,
            self._clock,
            objective.training_names,
            objective.term_names,
            options.precision,
            options.fp16_allreduce,
            options.gradient_predivide_factor,
            options.seed,
            KernelChoice(options.tf32, options.deterministic)
            if self._device.type == "cuda"
            else None,
            prompt if defer else None,
        )
        return Stages(
            task,
            make_plans(options, list(task.blocks())),
            setting,
            adasum=options.use_adasum,
            fresh_weights=fresh_weights,
            most_reinits=reinits,
        )

    def _resume(
        self,
        state: dict[str, Stateful],
        stages: Stages,
        stop_rules: StopRules,
        best_weights: BestWeights,
        is_current: bool,
    ) -> bool:
        """False if nothing is left to do."""
        comm, paths, at, saved = self._comm, self._paths, self._at, self._saved
        if saved:
            stages.enter(at.stage)
            for name in state.keys() & saved.entries.keys():  # A hook may be new to the run.
                state[name].load_state_dict(saved.entries[name])
            timings = saved.entries["timings"]["by_rank"]
            self._clock.reset(timings[min(comm.rank, len(timings) - 1)] if at.batch else None)
        stop_rules.begin()
        if not comm.on_root(lambda: CheckpointFolder(paths.checkpoints).secure_best(at.best_step)):
            best_weights.forget()
        if not is_current or stop_rules.finished():
            ended_by = saved.entries["schedule"]["ended"] if saved else None
            limit = stop_rules.ended_by() if is_current else None
            comm.on_root(lambda: report_done(paths, at, limit, ended_by))
            if self._options.run_number is not None:
                # A kill may have come between the segment's last checkpoint and its log.
                is_over = at.is_recorded and ended_by
                last = max(self._options.run_number, at.segment if is_over else at.segment - 1)
                comm.on_root(lambda: ChainLog(paths).write_up_to(last))
            return False
        with comm.checking():
            if saved and self._options.run_number is None:
                refuse_smaller_budget(self._options, saved.options, paths.root)
        return True

    def _result_file(
        self, problem: Problem, objective: Objective, stages: Stages, observers: Observers
    ) -> ResultFile:
        options, task, comm = self._options, problem.task, self._comm
        attributes = shared.provenance(options, problem.digests, comm, self._device) | {
            "lr_scaled": stages.plans[0].rate,
            "global_batch": global_batch(options),
            "parameters": sum(weight.numel() for weight in task.model.parameters()),
            **{f"samples_{split}": len(data) for split, data in task.splits.items()},
            **problem.baselines,
        }
        metrics = [
            for_split(name, split)
            for split in task.splits
            for name in (objective.training_names if split == "train" else objective.names)
        ]
        watching_kinds = dict.fromkeys(watch.kind for watch in observers.watches)
        return ResultFile(
            self._paths.result(comm.rank, self._at.segment),
            metrics,
            [*shared.phase_names(task), "optimizer", "checkpoint", *watching_kinds],
            attributes,
            MeasureMemory(self._device),
        )


def _is_error(metric: str, objective: Objective, options: Options) -> bool:
    """All that the flow task records is. Of a user's task, only the losses are known to be."""
    names = ["loss", *objective.term_names] if options.task else objective.names
    return any(metric == for_split(name, split) for name in names for split in SPLITS)


def _not_taken(options: Options) -> list[str]:
    """The options that are offered to a user's network, and that it does not name."""
    if not plugins.is_plugin(name := options.model_name):
        return []
    return [
        key for key in ("dropout", "padding_mode") if not plugins.takes(name, "model_name", key)
    ]


def _with_total_epochs(options: Options, steps_per_epoch: int, at: Position) -> Options:
    """Stages that all have budgets need none for the run."""
    epochs, stages = options.n_epochs, options.stages or ()
    if not limits_of(options) and not (stages and all(stage.has_budget for stage in stages)):
        fewest, most = _DEFAULT_EPOCHS
        epochs = min(max(math.ceil(_DEFAULT_STEPS / steps_per_epoch), fewest), most)
        epochs += sum(s.n_epochs or -(-(s.max_steps or 0) // steps_per_epoch) for s in stages)
    if epochs is not None and options.run_number is not None:
        epochs += at.segment_start
    return options.model_copy(update={"n_epochs": epochs})


def _make_schedule(options: Options, stages: Stages, loader: Loader) -> Schedule:
    return Schedule(
        limits_of(options),
        stages.plans,
        batches_per_epoch=loader.batches("train"),
        evaluation_batches=sum(loader.batches(s) for s in loader.samples if s != "train"),
    )
