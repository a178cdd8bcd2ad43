"""Setting up a training run, new or resumed. `_start` has the steps in order."""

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
from hpc_train.runfiles.paths import SPLITS
from hpc_train.runs import amr_net, segments, shared, trust
from hpc_train.runs.announcement import announce
from hpc_train.runs.assembly import Start, assemble, build_state
from hpc_train.runs.calibrating import calibrate_best
from hpc_train.runs.callbacks import send_finished_run
from hpc_train.runs.defaults import refuse_keeping_the_worst, with_defaults
from hpc_train.runs.init_from import load_weights
from hpc_train.runs.options import Options
from hpc_train.runs.plans import global_batch, limits_of
from hpc_train.runs.resume import for_training, refuse_smaller_budget
from hpc_train.training.checkpoint import Checkpoint, load_checkpoint
from hpc_train.training.checkpoint_files import CheckpointFolder
from hpc_train.training.hooks import Hook
from hpc_train.training.kernels import compile_network
from hpc_train.training.options import DeviceOptions
from hpc_train.training.position import Position
from hpc_train.training.run_folder import RunFolder
from hpc_train.training.state import TrainingState
from hpc_train.training.task import for_split
from hpc_train.training.trainer import Parts
from hpc_train.util.errors import InputError
from hpc_train.util.stall_guard import stall_guard

# Without a budget, a run takes enough epochs for this many updates, within these bounds.
_DEFAULT_STEPS, _DEFAULT_EPOCHS = 3000, (30, 500)


def build_parts(
    given: Options, folder: RunFolder, device: torch.device, hooks: Sequence[Hook], published: bool
) -> Parts | None:
    """None for a run that is done already. `published` is true for a published AMR-Net command."""
    console.log_to(None)
    CheckpointFolder(folder.paths.checkpoints).write_held()  # An earlier trainer may hold some.
    parts = None
    try:
        folder.enter()
        with stall_guard(shared.stall_seconds(given, folder.comm, starting=True), abort):
            parts = _start(given, folder, device, hooks, published)
    finally:
        if parts is None:
            folder.leave()
    return parts


def _start(
    given: Options, folder: RunFolder, device: torch.device, hooks: Sequence[Hook], published: bool
) -> Parts | None:
    paths, comm = folder.paths, folder.comm

    # Find the checkpoint, if any. `options` adds its values and the defaults to the user's `given`.
    resumes = comm.on_root(lambda: segments.can_resume(paths, given.run_number))
    saved = load_checkpoint(paths.root, "newest", comm) if resumes else None
    at = saved.position if saved else Position()
    with comm.checking():
        problem = problem_named(saved.problem) if saved else problem_for(given)
        options = for_training(given, saved.options, paths.root) if saved else given
        options = with_defaults(options.updated({"run_dir": paths.root}), comm.size, problem)
        trust.check_stored_names(given, options)
        if not saved:
            refuse_keeping_the_worst(options)
        _refuse_unsupported(options, comm, device)

    # Read the data, and build the model.
    context = SetupContext(paths.root, comm, device, folder.stop_if_asked)
    setup = problem.for_training(options, saved, context)
    options = options.updated(setup.options)
    notes = load_weights(setup, options.init_from, comm) if options.init_from and not saved else []
    loader = shared.make_loader(setup, options, comm, device, global_batch(options))

    # Build the training state, and restore it from the checkpoint.
    last_segment_on_disk = comm.on_root(paths.last_segment)
    with comm.checking():
        is_current = segments.enter_segment(at, options.run_number, last_segment_on_disk)
    options = _with_total_epochs(options, loader.batches("train"), at)
    start = Start(given, options, problem, setup, saved, folder, PhaseClock(device))
    state, callbacks = build_state(start, at, loader, has_hooks=bool(hooks or options.hooks))
    with comm.checking():
        if not saved and _best_is_lowest(problem, state):
            refuse_keeping_the_worst(options, callbacks.selection.metric)
    if warning := amr_net.ignored_weights_warning(given):
        console.say(warning)
    _restore(state, saved, CheckpointFolder(paths.checkpoints))
    if not is_current or state.stop_rules.finished():  # Not current: a later segment has run.
        limit = state.stop_rules.ended_by() if is_current else None
        ended_by = saved.entries["schedule"]["ended"] if saved else None
        comm.on_root(lambda: segments.report_done(paths, at, given.run_number, limit, ended_by))
        if is_current:  # A kill may have come between the last checkpoint and the calibration.
            calibrate_best(setup, paths.root, comm)
        send_finished_run(options, folder)
        return None
    with comm.checking():
        if saved and options.run_number is None:
            refuse_smaller_budget(options, saved.options, paths.root)

    # Every check has passed, so the run folder may be written.
    segments.open_folder(paths, options, at, comm)
    console.log_to(paths.log(at.segment))
    announce(start, state, notes)
    if published and not saved and (note := amr_net.preset_note(given, options, problem)):
        console.say(note)
    compile_network(setup.task, options)
    return assemble(start, state, callbacks, hooks)


def _refuse_unsupported(options: DeviceOptions, comm: Communicator, device: torch.device) -> None:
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
    """Set `n_epochs` to the run's total. Without any budget, choose one that suits the data."""
    epochs, stages = options.n_epochs, options.stages or ()
    if not limits_of(options) and not (stages and all(stage.has_budget for stage in stages)):
        fewest, most = _DEFAULT_EPOCHS
        epochs = min(max(math.ceil(_DEFAULT_STEPS / steps_per_epoch), fewest), most)
        epochs += sum(s.n_epochs or math.ceil((s.max_steps or 0) / steps_per_epoch) for s in stages)
    if epochs is not None and options.run_number is not None:
        epochs += at.segment_start
    return options.model_copy(update={"n_epochs": epochs})


def _best_is_lowest(problem: Problem[Options], state: TrainingState) -> bool:
    """Whether lower is known to be better for the metric that picks the best weights."""
    objective, metric = state.objective, state.best_weights.rule.metric
    names = objective.names if problem.records_only_errors else ["loss", *objective.term_names]
    return any(metric == for_split(name, split) for name in names for split in SPLITS)


def _restore(state: TrainingState, saved: Checkpoint | None, files: CheckpointFolder) -> None:
    at, parts = state.at, state.stored_parts()
    if saved:
        state.stages.enter(at.stage)
        for name in parts.keys() & saved.entries.keys():  # A hook may be new to the run.
            parts[name].load_state_dict(saved.entries[name])
        timings = saved.entries["timings"]["by_rank"]
        state.clock.reset(timings[min(state.comm.rank, len(timings) - 1)] if at.batch else None)
    state.stop_rules.begin()
    if not state.comm.on_root(lambda: files.secure_best(at.best_step)):  # Its file is lost.
        state.best_weights.forget()
