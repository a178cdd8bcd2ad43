"""`infer` on one split: each trajectory is rolled out, scored and written."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hpc_train.datasets.trajectories.times import Times, step_unit
from hpc_train.distributed.console import progress, say
from hpc_train.geometry.grids import Array
from hpc_train.problems.rollouts.comparison import BY_STEP, Comparison, score_names
from hpc_train.problems.rollouts.model import StepModel
from hpc_train.problems.rollouts.recording import (
    PREDICTED,
    TIME_OFFSET,
    TRUE,
    Recorder,
    Recording,
    add_time_offset,
)
from hpc_train.problems.rollouts.rollout import Rollout
from hpc_train.problems.rollouts.space import LIVE
from hpc_train.problems.rollouts.store import FrameStore
from hpc_train.problems.rollouts.summary import describe_blow_ups, describe_scores
from hpc_train.problems.rollouts.trajectories import Pace, Trajectory
from hpc_train.problems.setup import InferencePass
from hpc_train.runfiles.names import BLOWN_UP
from hpc_train.runfiles.prediction_writer import PredictionFile, prediction_file
from hpc_train.training.meters import Meters
from hpc_train.util.stall_guard import report_progress

_COUNTS = ("frame_count", "true_frame_count", BLOWN_UP)


def score_split(
    store: FrameStore,
    split: str,
    members: Sequence[Trajectory],
    model: StepModel,
    job: InferencePass,
) -> dict[str, float]:
    """The means over all ranks' rollouts, without those that blew up, which are named."""
    space, options, pace = store.space, store.space.options, Pace.of(store.space.options)
    start = pace.earliest if options.start is None else options.start
    steps = options.steps or max(pace.steps_from(start, own.frames) for own in members)
    clock, are_apart = _common_clock(store, members)
    frames = start + pace.stride * np.arange(steps)
    step = clock.step * pace.stride
    of = Recording(space.contents(), store.scaling, space.targets, space.quantities, step)
    own, names = [members[n] for n in job.comm.share(len(members))], score_names(of)
    times = clock.first + clock.step * frames
    schema = of.schema([t.shot for t in own], (TRUE, PREDICTED), times, clock.units)
    schema.add_scores_by_step(BY_STEP)
    if are_apart:
        add_time_offset(schema, clock.units)
    schema.scores.extend([*(name.replace("_{split}", "") for name in names), *_COUNTS])
    attributes = {**job.attributes, "data_dir": str(options.data_dir), "start": start}
    scorer = _Scorer(store, model, of, start, job, split, are_apart)
    meters, blown_up = Meters(names, job.clock.device), []
    with (
        prediction_file(job.predictions, len(own), schema, attributes) as file,
        progress(f"Predicting {split}") as show,
    ):
        for done, trajectory in enumerate(own, 1):
            rollout, scores = scorer.run(trajectory, file)
            if scores:
                meters.add({name: meters.totals.new_tensor([v]) for name, v in scores.items()})
            if rollout.has_blown_up:
                blown_up.append((trajectory.shot.name, rollout.steps + 1))
            show(done / len(own), "")
    space.close()
    with job.clock.phase("allreduce"):
        job.comm.sum_(meters.totals)
        blown_up = [entry for part in job.comm.allgather(blown_up) for entry in part]
    means = meters.means(split) | {f"{BLOWN_UP}_{split}": len(blown_up) / len(members)}
    if blown_up:
        say(f"Warning: {describe_blow_ups(blown_up, len(members))} The scores leave them out.")
    known = max(pace.steps_from(start, own.frames) for own in members)
    count = len(members) - len(blown_up)
    say("\n".join(describe_scores(means, split, of, count, start, min(steps, known), steps)))
    return means


def _common_clock(store: FrameStore, members: Sequence[Trajectory]) -> tuple[Times, bool]:
    """The trajectories' times, and whether these differ. They then count from the first frame."""
    times = store.extents[max(members, key=lambda own: own.frames).shot].times
    firsts = [store.extents[own.shot].times.at(own.first) for own in members]
    units = {store.extents[own.shot].times.units for own in members}
    if len(units) == 1 and np.ptp(firsts) < times.step / 2:
        return replace(times, first=firsts[0]), False
    return replace(times, first=0.0, units=step_unit(times.units)), True


@dataclass(frozen=True)
class _Scorer:
    store: FrameStore
    model: StepModel
    of: Recording
    start: int
    job: InferencePass
    split: str
    has_time_offset: bool

    def run(self, own: Trajectory, file: PredictionFile) -> tuple[Rollout, Mapping[str, float]]:
        """Writes one sample. It has no scores if it blows up, or if there is no truth."""
        store, clock, pace = self.store, self.job.clock, Pace.of(self.store.space.options)
        known = pace.steps_from(self.start, own.frames)
        steps = store.space.options.steps or known
        known, size = min(known, steps), store.extents[own.shot].frames_per_block
        clock.switch(f"data_wait_{self.split}")
        first = own.first + self.start - pace.earliest
        case, given = store.window(own.shot, first, pace.history, pace.stride)
        live = case[LIVE]
        truth, prediction = (Recorder(self.of, file, own.shot, live, k) for k in (TRUE, PREDICTED))
        constants = self.of.contents.constants(own.shot)
        if self.has_time_offset:
            constants[TIME_OFFSET] = np.array(store.extents[own.shot].times.at(own.first))
        file.begin_sample(own.shot.name, constants)
        # The truth comes first, since each step is also compared with its mean.
        for frames in self._true_blocks(own, known, size):
            truth.add(store.scaling.scaled(frames, live), frames)
        mean = truth.statistics.mean() if known else given[-1]
        comparison = Comparison(self.of, live, given[-1], mean)
        true_blocks = self._true_blocks(own, known, size)
        clock.switch(self.split)
        rollout = Rollout(self.model, case, given)
        for step, states in rollout.blocks(steps, size):
            clock.switch(f"write_{self.split}")
            prediction.add(states)
            if count := max(0, min(len(states), known - step)):
                true_states = store.scaling.scaled(next(true_blocks)[:count], live)
                for name, errors in comparison.add(states[:count], true_states).items():
                    file.write_frames(name, step, errors)
            clock.switch(self.split)
        clock.switch(f"write_{self.split}")
        values = truth.summary() if known else {}
        scores = {}
        if not rollout.has_blown_up:
            values |= prediction.summary()
            if known:
                found = comparison.scores(truth, prediction)
                scores = dict(zip(score_names(self.of), found, strict=True))
        values |= {name.replace("_{split}", ""): value for name, value in scores.items()}
        values |= dict(zip(_COUNTS, (rollout.steps, known, rollout.has_blown_up), strict=True))
        file.end_sample(values)
        clock.switch(None)
        return rollout, scores

    def _true_blocks(self, own: Trajectory, steps: int, size: int) -> Iterator[Array]:
        space, clock = self.store.space, self.job.clock
        stride = Pace.of(space.options).stride
        for step in range(0, steps, size):
            clock.switch(f"data_wait_{self.split}")
            first = own.first + self.start + step * stride
            frames = space.frames(own.shot, first, min(size, steps - step), stride)
            report_progress()
            clock.switch(f"write_{self.split}")
            yield frames
