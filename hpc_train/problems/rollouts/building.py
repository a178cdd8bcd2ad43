"""From an open set of trajectories, and a checkpoint if there is one, to the task of a run."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpc_train.datasets.loader import Samples
from hpc_train.datasets.shared_reading import ShotReading
from hpc_train.datasets.staging import stage
from hpc_train.datasets.trajectories.times import Times
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.console import say
from hpc_train.probes.memory import available_bytes
from hpc_train.problems.rollouts.history import (
    HISTORY,
    TrajectoryHistory,
    stored_parts,
)
from hpc_train.problems.rollouts.leaks import trained_frames, warn_of_pieces, warn_of_trained
from hpc_train.problems.rollouts.model import StepModel
from hpc_train.problems.rollouts.options import RolloutOptions
from hpc_train.problems.rollouts.recording import Recording
from hpc_train.problems.rollouts.scaling import SCALING, StateScaling, measure_scaling
from hpc_train.problems.rollouts.setup import RolloutSetup
from hpc_train.problems.rollouts.space import Space
from hpc_train.problems.rollouts.store import FrameStore
from hpc_train.problems.rollouts.task import RolloutTask
from hpc_train.problems.rollouts.trajectories import (
    Extents,
    Pace,
    Parts,
    Trajectory,
    common_step,
    describe_parts,
    divide,
    held_bytes,
    is_lone,
    read_extents,
    whole,
)
from hpc_train.problems.rollouts.windows import FirstSteps, ScoredWindows, TrainingWindows
from hpc_train.problems.setup import SetupContext, refuse_changed_data, seeded, wanted_splits
from hpc_train.runfiles.stored import to_stored
from hpc_train.training.checkpoint import Checkpoint, load_checkpoint
from hpc_train.util.errors import InputError

_MEMORY_SHARE = 0.5
_VALIDATION_SHARE = 0.03  # Of the time.


def training_setup(
    open_space: Callable[[], Space],
    kind: str,
    saved: Checkpoint | None,
    context: SetupContext,
    make_windows: Callable[[FrameStore, Sequence[Trajectory]], TrainingWindows] = TrainingWindows,
    task_class: type[RolloutTask] = RolloutTask,
) -> RolloutSetup:
    comm, reading = context.comm, ShotReading(context.comm, context.stop_if_asked)
    space = comm.on_root(open_space)
    options = space.options
    if folder := options.stage_to:
        space.splits = stage(space.splits, options.data_dir, folder, comm, context.stop_if_asked)
    extents = read_extents(space, reading)
    with comm.checking():
        times, parts = common_step(extents), divide(space, extents)
    extents = {own.shot: extents[own.shot] for members in parts.values() for own in members}
    training = [own.shot for own in parts["train"]]

    with comm.checking():
        sources = [] if saved else _sources(options, kind)
    if origin := saved or next(filter(space.can_restore, reversed(sources)), None):
        space.restore(origin)
        scaling = origin.read(SCALING, StateScaling)
    else:
        space.measure(parts["train"], reading)
        scaling = measure_scaling(space, parts["train"], reading)

    earlier = saved.read(HISTORY, TrajectoryHistory) if saved else None
    store, in_memory = FrameStore(space, extents, scaling), _fits_in_memory(options, extents, comm)
    store.load(reading, earlier.shots if earlier else {}, hold=in_memory)
    history = _history(store, parts, times, [saved] if saved else sources)
    if earlier:
        with comm.checking():
            refuse_changed_data(earlier.digests(), history.digests(), options.data_dir, context.run)
            earlier.require_step(times, options.data_dir)
    else:
        warn_of_trained(store, parts, history.trained, Pace.of(options).earliest)
        warn_of_pieces(store, parts)
        if origin:
            _warn_of_other_step(origin, times, options)
        scaling = replace(scaling, peaks=store.peaks(training))

    def make_model(seed: int) -> StepModel:
        with seeded(seed):
            return space.make_model(scaling)

    with comm.checking():
        model = make_model(options.seed).to(context.device)
        # A clash of names must show now, and not when predictions are written.
        recording = Recording(space.contents(), scaling, space.targets, space.quantities, 1.0)
        recording.require_free_names()
        space.close()
    windows = make_windows(store, parts["train"])
    scored = {split: ScoredWindows(store, own) for split, own in parts.items() if split != "train"}
    splits: dict[str, Samples] = {"train": windows, **scored}
    place = "in memory" if in_memory else "streamed from disk"
    task = task_class(splits, model, space)
    longest = max((own.steps for own in scored.values()), default=1)
    task._held_out_cost = max(1.0, longest / windows.unroll)
    return RolloutSetup(
        task=task,
        description=f"{_describe(store, parts)}; {place}.",
        digests=history.digests(),
        make_model=make_model,
        in_memory=in_memory,
        options=_validation_interval(windows, scored) | space.options.given(),
        stored={SCALING: to_stored(scaling), HISTORY: to_stored(history), **space.stored()},
        losses=options.losses,
        store=store,
        parts=parts,
        history=history,
    )


def inference_setup(
    open_space: Callable[[], Space],
    saved: Checkpoint,
    context: SetupContext,
    splits: tuple[str, ...],
) -> RolloutSetup:
    comm, reading = context.comm, ShotReading(context.comm)
    history, scaling = saved.read(HISTORY, TrajectoryHistory), saved.read(SCALING, StateScaling)
    space = comm.on_root(open_space)
    space.restore(saved)
    options = space.options
    is_drawn = "" in space.splits or is_lone(space.splits)
    is_drawn = is_drawn or options.split_seed is not None or bool(options.folds)
    if not is_drawn:
        with comm.checking():
            space.splits = wanted_splits(space.splits, splits, options.data_dir)
    extents = read_extents(space, reading)
    with comm.checking():
        history.require_step(common_step(extents), options.data_dir)
    store = FrameStore(space, extents, scaling)
    is_own_folder = str(options.data_dir) == str(saved.options["data_dir"])
    store.load(reading, history.shots if is_own_folder else {}, hold=False)

    parts = {split: whole(shots, extents) for split, shots in space.splits.items()}
    if is_drawn:
        known = history.found_again(store, is_own_folder=is_own_folder)
        parts = _with_new_as_test(known, store) if known or "" in parts else parts
    with comm.checking():
        parts = wanted_splits(parts, splits, options.data_dir)
        for own in (own for members in parts.values() for own in members):
            Pace.of(options).require_start(
                own, extents[own.shot].times, options.start, options.steps
            )
        model = space.make_model(scaling).to(context.device)
    warn_of_trained(store, parts, history.trained, options.start or Pace.of(options).earliest)
    if not is_own_folder:
        _warn_of_inputs(space, reading)
    shots = ((split, own.shot) for split, members in parts.items() for own in members)
    return RolloutSetup(
        task=RolloutTask({s: FirstSteps(store, own) for s, own in parts.items()}, model, space),
        description=f"{_describe(store, parts)}.",
        digests={f"{split}/{shot.name}": store.checked[shot].checksum for split, shot in shots},
        make_model=lambda seed: model,
        losses=options.losses,
        store=store,
        parts=parts,
        history=history,
    )


def _with_new_as_test(known: Parts, store: FrameStore) -> Parts:
    if known and store.space.options.folds:  # A fold leaves the set's own test split out.
        return known
    old = {own.shot for members in known.values() for own in members}
    new = whole([shot for shot in store.extents if shot not in old], store.extents)
    return known | {"test": known.get("test", []) + new}


def _warn_of_inputs(space: Space, reading: ShotReading) -> None:
    shots = [shot for own in space.splits.values() for shot in own]
    found = reading.gathered("Comparing", shots, lambda shot: [*space.input_warnings(shot)])
    if odd := [(shot, own[0]) for shot, own in zip(shots, found, strict=True) if own]:
        say(f"Warning: {odd[0][0]}: {odd[0][1]} Trajectories with such inputs: {len(odd)}.")


def _sources(options: RolloutOptions, kind: str) -> list[Checkpoint]:
    """The runs of this kind in `init_from`. A missing one is named when its weights load."""
    places = (
        Path(s if Path(s).exists() else s.rpartition(":")[0] or s) for s in options.init_from or ()
    )
    found = (load_checkpoint(place, "best") for place in places if place.exists())
    return [saved for saved in found if saved.problem == kind]


def _warn_of_other_step(origin: Checkpoint, times: Times, options: RolloutOptions) -> None:
    theirs = origin.read(HISTORY, TrajectoryHistory)
    own = replace(times, step=times.step * (options.time_stride or 1))
    if not own.has_step(theirs.time_step * origin.options["time_stride"], theirs.time_units):
        say("Warning: the run in init_from has another step in time, which this run must unlearn.")


def _history(
    store: FrameStore, parts: Parts, times: Times, earlier: list[Checkpoint]
) -> TrajectoryHistory:
    before = [saved.read(HISTORY, TrajectoryHistory).trained for saved in earlier]
    trained = trained_frames(store, parts["train"], before)
    shots = {shot.name: store.checked[shot] for shot in store.extents}
    return TrajectoryHistory(
        times.step, times.is_stated, times.units, shots, stored_parts(parts), trained
    )


def _fits_in_memory(options: RolloutOptions, extents: Extents, comm: Communicator) -> bool:
    needed, room = held_bytes(extents), available_bytes()
    with comm.checking():
        if options.loading == "memory" and needed > room:
            raise InputError(
                f"The data take {needed / 1e9:.1f} GB, and {room / 1e9:.1f} GB are free for them "
                f"on {comm.hosts[comm.rank]}. Pass --loading stream."
            )
    if options.loading != "auto":
        return options.loading == "memory"
    return not comm.any(needed > _MEMORY_SHARE * room)


def _validation_interval(
    windows: TrainingWindows, scored: Mapping[str, ScoredWindows]
) -> dict[str, Any]:
    steps = sum(len(own) * own.steps for own in scored.values())
    epochs = math.ceil(steps * windows.scoring_cost / _VALIDATION_SHARE / len(windows))
    return {"validate_every": f"{max(1, epochs)} epochs"}


def _describe(store: FrameStore, parts: Parts) -> str:
    space = store.space
    trajectories = describe_parts(parts, store.extents)
    return f"Data: {space.options.data_dir}: {trajectories}; {space.describe()}"
