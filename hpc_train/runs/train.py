"""The start of a training run, fresh or from its checkpoint. `_start` gives the order."""

import math
from collections.abc import Sequence

import torch

from hpc_train.distributed import console
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.world import abort
from hpc_train.probes.phases import PhaseClock
from hpc_train.problems.base import Problem
from hpc_train.problems.registry import problem_for, problem_named
from hpc_train.problems.setup import SetupContext
from hpc_train.runfiles.paths import SPLITS, RunPaths
from hpc_train.runs import amr_net, shared, trust
from hpc_train.runs.announcement import announce
from hpc_train.runs.assembly import Learning, Start, assemble, build_learning
from hpc_train.runs.compilation import compile_network
from hpc_train.runs.defaults import with_defaults
from hpc_train.runs.init_from import load_weights
from hpc_train.runs.options import Options
from hpc_train.runs.plans import global_batch, limits_of
from hpc_train.runs.resume import for_training, refuse_smaller_budget
from hpc_train.runs.run_folder import RunFolderLock
from hpc_train.runs.segments import (
    can_resume,
    complete_result_files,
    enter_segment,
    open_folder,
    report_done,
)
from hpc_train.runs.unused_options import refuse_keeping_the_worst
from hpc_train.training.callbacks.amr_net_logs import ChainLog
from hpc_train.training.checkpoint import Checkpoint, load_checkpoint
from hpc_train.training.checkpoint_files import CheckpointFolder
from hpc_train.training.hooks import Hook
from hpc_train.training.options import DeviceOptions
from hpc_train.training.parts import Parts
from hpc_train.training.position import Position
from hpc_train.training.task import for_split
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
    """None for a run that is done already. Nothing is written before every check has passed."""
    console.log_to(None)
    CheckpointFolder(paths.checkpoints).write_held()  # As when a notebook's cell is run again.
    lock, parts = RunFolderLock(paths, comm), None
    try:
        lock.enter()
        with stall_guard(shared.stall_seconds(options, comm, starting=True), abort):
            context = SetupContext(paths.root, comm, device, lock.stop_if_asked)
            parts = _start(options, context, lock, hooks, published_style)
    finally:
        if parts is None:
            lock.leave()
    return parts


def _start(
    given: Options,
    context: SetupContext,
    lock: RunFolderLock,
    hooks: Sequence[Hook],
    published_style: bool,
) -> Parts | None:
    paths, comm, device = RunPaths(context.run), context.comm, context.device

    # Find the checkpoint, if any, and resolve the options.
    resumes = comm.on_root(lambda: can_resume(paths, given.run_number))
    saved = load_checkpoint(paths.root, "newest", comm) if resumes else None
    at, clock = saved.position if saved else Position(), PhaseClock(device)
    with comm.checking():
        problem = problem_named(saved.problem) if saved else problem_for(given)
        options = _resolve_options(given, problem, saved, context)

    # Read the data, and build the model.
    setup = problem.for_training(options, saved, context)
    options = options.updated(setup.options)
    loaded = load_weights(setup, options.init_from, comm) if options.init_from and not saved else []
    loader = shared.make_loader(setup, options, comm, device, global_batch(options))

    # Build the parts that learn, and restore their state.
    last_on_disk = comm.on_root(paths.last_segment)
    with comm.checking():
        is_current = enter_segment(at, options.run_number, last_on_disk)
    options = _with_total_epochs(options, loader.batches("train"), at)
    start = Start(given, options, problem, setup, saved, at, paths, lock, comm, device, clock)
    learning = build_learning(start, loader, has_hooks=bool(hooks or options.hooks))
    with comm.checking():
        if not saved and _selects_by_an_error(problem, learning):
            refuse_keeping_the_worst(options, learning.callbacks.selection.metric)
    if warning := amr_net.ignored_weights_warning(given):
        console.say(warning)
    _restore(start, learning)
    if not is_current or learning.stop_rules.finished():
        _report_nothing_to_do(start, learning.stop_rules.ended_by() if is_current else None)
        return None
    with comm.checking():
        if saved and options.run_number is None:
            refuse_smaller_budget(options, saved.options, paths.root)

    # Every check has passed, so the run folder may be written.
    comm.on_root(lambda: open_folder(paths, options))
    complete_result_files(paths, at, comm)
    console.log_to(paths.log(at.segment))
    announce(start, learning, loaded)
    if published_style and not saved and (note := amr_net.preset_note(given, options, problem)):
        console.say(note)
    compile_network(setup.task, options)
    return assemble(start, learning, hooks)


def _resolve_options(
    given: Options, problem: Problem[Options], saved: Checkpoint | None, context: SetupContext
) -> Options:
    """Fill in what follows from the launch and from the run so far."""
    options = for_training(given, saved.options, context.run) if saved else given
    options = with_defaults(options.updated({"run_dir": context.run}), context.comm.size, problem)
    trust.check_stored_names(given, options)
    if not saved:
        refuse_keeping_the_worst(options)
    _refuse_unfit_launch(options, context.comm, context.device)
    return options


def _refuse_unfit_launch(options: DeviceOptions, comm: Communicator, device: torch.device) -> None:
    if options.use_adasum and not comm.supports_adasum:
        raise InputError(
            f"use_adasum needs Horovod with MPI, and this launch uses {comm.name}. Start it "
            "with `horovodrun --mpi` or `mpirun`."
        )
    if options.use_adasum and comm.size.bit_count() != 1:
        raise InputError(f"use_adasum needs a power of two of ranks, not {comm.size}.")
    on_gpu = device.type == "cuda"
    if options.cuda_graphs and not on_gpu:
        raise InputError("cuda_graphs needs a CUDA device. On the CPU, try compile.")
    if on_gpu and options.precision == "bf16" and not torch.cuda.is_bf16_supported(False):
        raise InputError("precision bf16: this GPU would only emulate it. Use fp32 or fp16.")


def _with_total_epochs(options: Options, steps_per_epoch: int, at: Position) -> Options:
    """Stages that all have budgets need none for the run."""
    epochs, stages = options.n_epochs, options.stages or ()
    if not limits_of(options) and not (stages and all(stage.has_budget for stage in stages)):
        fewest, most = _DEFAULT_EPOCHS
        epochs = min(max(math.ceil(_DEFAULT_STEPS / steps_per_epoch), fewest), most)
        epochs += sum(s.n_epochs or math.ceil((s.max_steps or 0) / steps_per_epoch) for s in stages)
    if epochs is not None and options.run_number is not None:
        epochs += at.segment_start
    return options.model_copy(update={"n_epochs": epochs})


def _selects_by_an_error(problem: Problem[Options], learning: Learning) -> bool:
    """Whether lower is known to be better for the metric that picks the best weights."""
    objective, metric = learning.objective, learning.callbacks.selection.metric
    names = objective.names if problem.records_only_errors else ["loss", *objective.term_names]
    return any(metric == for_split(name, split) for name in names for split in SPLITS)


def _restore(start: Start, learning: Learning) -> None:
    at, saved, state = start.at, start.saved, learning.state
    if saved:
        learning.stages.enter(at.stage)
        for name in state.keys() & saved.entries.keys():  # A hook may be new to the run.
            state[name].load_state_dict(saved.entries[name])
        timings = saved.entries["timings"]["by_rank"]
        start.clock.reset(timings[min(start.comm.rank, len(timings) - 1)] if at.batch else None)
    learning.stop_rules.begin()
    folder = CheckpointFolder(start.paths.checkpoints)
    if not start.comm.on_root(lambda: folder.secure_best(at.best_step)):
        learning.best_weights.forget()


def _report_nothing_to_do(start: Start, limit: str | None) -> None:
    at, paths, run_number = start.at, start.paths, start.options.run_number
    ended_by = start.saved.entries["schedule"]["ended"] if start.saved else None
    start.comm.on_root(lambda: report_done(paths, at, limit, ended_by))
    if run_number is not None:
        # A kill may have come between the segment's last checkpoint and its log.
        last = max(run_number, at.segment if at.is_recorded and ended_by else at.segment - 1)
        start.comm.on_root(lambda: ChainLog(paths).write_up_to(last))
