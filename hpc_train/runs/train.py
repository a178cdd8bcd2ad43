"""Building the parts of a training run, fresh or from its checkpoint."""

import json
import math
from typing import Any

import torch

from hpc_train import console
from hpc_train.config.options import Options, parse_options
from hpc_train.config.resume import for_training, refuse_smaller_budget, storable
from hpc_train.data.layout import Layout
from hpc_train.data.loader import Loader
from hpc_train.data.scan import Scan, checksums, fits_in_memory, scan
from hpc_train.data.staging import stage
from hpc_train.data.statistics import Statistics
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.world import abort
from hpc_train.errors import InputError
from hpc_train.flow.mirror import Mirror
from hpc_train.flow.task import FlowTask
from hpc_train.hooks.deadline import Deadline
from hpc_train.hooks.intervals import SaveInterval
from hpc_train.hooks.records import ResultFile, StatusFile
from hpc_train.hooks.reporter import Reporter
from hpc_train.paths import RunPaths
from hpc_train.probes.memory import MeasureMemory
from hpc_train.probes.phases import PhaseClock
from hpc_train.runs import shared
from hpc_train.runs.dataset import refuse_changed_data, survey_for_training
from hpc_train.runs.segments import enter_segment, find_checkpoint, open_folder, report_done
from hpc_train.runs.tenancy import Tenancy
from hpc_train.training.checkpoints import CheckpointFolder, Stateful
from hpc_train.training.hooks import Hook
from hpc_train.training.loop import Parts
from hpc_train.training.meters import Meters
from hpc_train.training.optimizers import make_optimizer
from hpc_train.training.position import Position
from hpc_train.training.schedule import Schedule
from hpc_train.training.stepper import AdasumStepper, Stepper
from hpc_train.training.task import for_split
from hpc_train.watchdog import watching

# Without a budget, a run takes enough epochs for this many updates, within these bounds.
_DEFAULT_STEPS, _DEFAULT_EPOCHS = 3000, (30, 500)


def build_parts(
    options: Options, paths: RunPaths, comm: Communicator, device: torch.device
) -> Parts | None:
    """Nothing is written before every check has passed, nor for a run that is done already."""
    console.log_to(None)
    tenancy, parts = Tenancy(paths, comm), None
    try:
        tenancy.enter()
        with watching(shared.stall_seconds(options, comm, starting=True), abort):
            parts = _build(options, paths, tenancy, comm, device)
    finally:
        if parts is None:
            tenancy.leave()
    return parts


def _build(
    options: Options, paths: RunPaths, tenancy: Tenancy, comm: Communicator, device: torch.device
) -> Parts | None:
    run_number = options.run_number
    found = shared.load_checkpoint(lambda: find_checkpoint(paths, run_number), comm)
    saved = found[1] if found else {}
    with comm.checking():
        options = _settle(options, saved, paths, comm)
    surveyed = comm.on_root(lambda: survey_for_training(options))
    options, shots, layout = surveyed.options, surveyed.shots, surveyed.layout
    in_memory = fits_in_memory(sum(map(len, shots.values())), layout, options.loading, comm)
    if options.stage_to:
        shots = stage(shots, options.data_dir, options.stage_to, comm, tenancy.stop_if_asked)
    known = json.loads(saved["shots"]) if saved else None
    data = scan(shots, layout, in_memory, comm, known, tenancy.stop_if_asked)
    at = Position(**saved.get("position", {}))
    last_on_disk = comm.on_root(paths.last_segment)
    with comm.checking():
        if known is not None:
            before, now = checksums(known), checksums(data.inventory)
            refuse_changed_data(before, now, options.data_dir, paths.root)
        is_current = enter_segment(at, run_number, last_on_disk)

    statistics = Statistics(**saved["statistics"]) if saved else data.statistics
    assert statistics is not None
    task = _make_task(data, layout, statistics, options, device)
    loader = shared.make_loader(
        task, options, comm, device, _global_batch(options), in_memory=in_memory
    )
    options = _with_total_epochs(options, loader.batches("train"), at)
    clock = PhaseClock(device)
    stepper = _make_stepper(task, options, comm, clock)
    schedule = _make_schedule(options, loader)
    meters = Meters(task.metric_names)
    state: dict[str, Stateful] = {
        "model": task.model,
        "stepper": stepper,
        "schedule": schedule,
        "meters": meters,
    }
    if saved:
        for name, part in state.items():
            part.load_state_dict(saved[name])
        timings = saved["timings"]["by_rank"]
        clock.reset(timings[comm.rank] if at.batch and comm.rank < len(timings) else None)
    schedule.begin(at)
    if not comm.on_root(lambda: CheckpointFolder(paths.checkpoints).secure_best(at.best_step)):
        at.best_score = at.best_epoch = at.best_step = None
    if not is_current or (at.is_scored and schedule.ended_by(at)):
        limit = schedule.ended_by(at) if is_current else None
        comm.on_root(lambda: report_done(paths, at, limit, saved["schedule"]["ended"]))
        return None
    with comm.checking():
        if saved and run_number is None:
            refuse_smaller_budget(options, saved["config"], paths.root)

    comm.on_root(lambda: open_folder(paths, options))
    console.log_to(paths.log(at.segment))
    console.say(shared.describe_data(task, options.data_dir, in_memory))
    console.say(shared.describe_ranks(comm, device))
    _announce(task, options, paths, at, found and found[0].name)
    deadlines = tenancy.deadlines(options.max_wall_time)
    return Parts(
        task=task,
        loader=loader,
        stepper=stepper,
        schedule=schedule,
        position=at,
        meters=meters,
        clock=clock,
        hooks=[
            *_make_records(task, options, data, paths, at, comm, device),
            SaveInterval(options.checkpoint_every_steps, options.checkpoint_every_seconds),
            tenancy,
            *(Deadline(moment, reason, schedule) for reason, moment in deadlines.items()),
        ],
        checkpoints=CheckpointFolder(paths.checkpoints),
        state=state | {"position": at},
        facts={
            "config": storable(options),
            "layout": layout.plain(),
            "statistics": statistics.plain(),
            "shots": json.dumps(data.inventory),  # As text, it loads far faster than a dict.
        },
        resumed_from=found[0].name if found else None,
        seed=options.seed,
        save_every_epochs=options.checkpoint_every_epochs,
        keep_every_epochs=options.keep_every_epochs,
        keep_last_epoch=run_number is not None,
        stall_seconds=shared.stall_seconds(options, comm),
        tenancy=tenancy,
    )


def _settle(
    options: Options, saved: dict[str, Any], paths: RunPaths, comm: Communicator
) -> Options:
    """Fill in what follows from the launch and from the run so far."""
    if saved:
        options = for_training(options, saved["config"], paths.root)
    defaults = {
        "ranks": comm.size,
        "lr_scaling": "none" if options.use_adasum else "sqrt",
        "weight_decay": 0.1 if options.optimizer == "adamw" else 0.0,
    }
    options = parse_options(defaults | options.given() | {"run_dir": paths.root})
    if options.use_adasum and not comm.supports_adasum:
        raise InputError(
            f"use_adasum needs Horovod with MPI, and this launch uses {comm.name}. Start it with "
            "`horovodrun --mpi` or `mpirun`."
        )
    if options.use_adasum and comm.size.bit_count() != 1:
        raise InputError(f"use_adasum needs a power of two of ranks, not {comm.size}.")
    return options


def _global_batch(options: Options) -> int:
    return options.batch_size * options.grad_accum * (options.ranks or 1)


def _scaled_rate(options: Options) -> float:
    ranks = options.ranks or 1
    return options.lr * {"linear": ranks, "sqrt": math.sqrt(ranks)}.get(str(options.lr_scaling), 1)


def _with_total_epochs(options: Options, steps_per_epoch: int, at: Position) -> Options:
    epochs = options.n_epochs
    if epochs is None and options.max_steps is None and options.time_budget is None:
        fewest, most = _DEFAULT_EPOCHS
        epochs = min(max(math.ceil(_DEFAULT_STEPS / steps_per_epoch), fewest), most)
    if epochs is not None and options.run_number is not None:
        epochs += at.segment_start
    return options.model_copy(update={"n_epochs": epochs})


def _make_task(
    data: Scan, layout: Layout, statistics: Statistics, options: Options, device: torch.device
) -> FlowTask:
    mirror = None
    if options.mirror and options.mirror != "none":
        negated, samples = options.mirror_negate or (), len(data.splits["train"])
        mirror = Mirror(options.mirror, negated, layout, samples, options.seed)
    model = shared.make_model(layout, statistics, options, device)
    return FlowTask(data.splits, model, options.loss_type, mirror)


def _make_stepper(
    task: FlowTask, options: Options, comm: Communicator, clock: PhaseClock
) -> Stepper:
    return (AdasumStepper if options.use_adasum else Stepper)(
        task.model,
        make_optimizer(task.model, options),
        comm,
        clock,
        metric_names=task.metric_names,
        clip_norm=options.clip_grad_norm,
        fp16=options.fp16_allreduce,
        predivide=options.gradient_predivide_factor,
    )


def _make_schedule(options: Options, loader: Loader) -> Schedule:
    return Schedule(
        peak_rate=_scaled_rate(options),
        warmup=options.warmup,
        decay=options.scheduler,
        n_epochs=options.n_epochs,
        max_steps=options.max_steps,
        time_budget=options.time_budget,
        steps_per_epoch=loader.batches("train"),
        evaluation_batches=sum(loader.batches(s) for s in loader.samples if s != "train"),
    )


def _make_records(
    task: FlowTask,
    options: Options,
    data: Scan,
    paths: RunPaths,
    at: Position,
    comm: Communicator,
    device: torch.device,
) -> list[Hook]:
    attributes = shared.provenance(options, checksums(data.inventory), comm, device) | {
        "lr_scaled": _scaled_rate(options),
        "global_batch": _global_batch(options),
        **{f"samples_{split}": len(shots) for split, shots in data.splits.items()},
    }
    return [
        ResultFile(
            paths.result(comm.rank, at.segment),
            [for_split(name, split) for split in task.splits for name in task.metric_names],
            [*shared.phase_names(task), "optimizer", "checkpoint"],
            attributes,
            MeasureMemory(device),
        ),
        StatusFile(paths.status, comm.rank, comm.size),
        Reporter(task.selection_metric, comm.rank),
    ]


def _announce(
    task: FlowTask, options: Options, paths: RunPaths, at: Position, checkpoint: str | None
) -> None:
    parameters = sum(parameter.numel() for parameter in task.model.parameters())
    limits = {name: getattr(options, name) for name in ("n_epochs", "max_steps", "time_budget")}
    console.say(
        f"Model: {options.model_name}, {parameters:,} parameters; global batch "
        f"{_global_batch(options)}; peak rate {_scaled_rate(options):.3g}; "
        f"mirror {options.mirror}; "
        + ", ".join(f"{name} {limit:.10g}" for name, limit in limits.items() if limit)
        + "."
    )
    if "validation" not in task.splits:
        console.say("There is no validation split, so the last weights count as the best.")
    origin = f"resuming from {checkpoint}" if checkpoint else "a fresh start"
    console.say(f"Run: {paths.root}, segment {at.segment}, {origin}.")
