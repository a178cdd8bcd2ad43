"""`predict` for a run on trajectories: each one is rolled out, and written as it goes."""

from collections.abc import Mapping
from contextlib import closing

from hpc_train.datasets.shot_file import Shot
from hpc_train.distributed.console import progress, say
from hpc_train.generation.shot_plan import listed
from hpc_train.problems.predictor import PredictRequest
from hpc_train.problems.rollouts.predict.outputs import output_for
from hpc_train.problems.rollouts.predict.predictor import RolloutPredictor
from hpc_train.problems.rollouts.predict.starts import (
    Sources,
    Start,
    describe_defaults,
    describe_start,
    start_of,
)
from hpc_train.problems.rollouts.recording import Recording
from hpc_train.problems.rollouts.rollout import Rollout
from hpc_train.problems.rollouts.space import LIVE
from hpc_train.problems.rollouts.summary import describe_blow_ups
from hpc_train.problems.rollouts.trajectories import extent_of
from hpc_train.problems.rollouts.trust.judging import Judgement, estimate_note, judge
from hpc_train.util.errors import InputError
from hpc_train.util.netcdf import Attribute

_LISTED = 10  # Trajectories that get a line of their own.


class RolloutJob:
    """Of several trajectories, those that cannot be predicted are named and left out."""

    def __init__(
        self, predictor: RolloutPredictor, request: PredictRequest, sources: Sources
    ) -> None:
        self._predictor, self._request, self._sources = predictor, request, sources
        self._starts: list[Start] = []
        self._judged: dict[Shot, Judgement] = {}
        self._refusals, space = list(sources.refusals), sources.space
        with closing(space):
            for shot in sources.shots:
                try:
                    self._starts.append(self._checked(shot))
                except InputError as error:
                    self._refusals.append(str(error))
            if not self._starts:
                first, *others = refusals = self._refusals
                several = f"None of the {len(refusals)} can be predicted:{listed(refusals)}"
                raise InputError(several if others else first)
            space.splits = {"": [start.shot for start in self._starts]}
            step = self._starts[0].time_step
            of = Recording(
                space.contents(), predictor.scaling, space.targets, space.quantities, step
            )
        units = self._starts[0].stored.units or predictor.history.time_units
        growth = predictor.trust.growth
        self._output = output_for(request.out, sources, of, self._starts, units, growth)
        self.sources, self.outputs = sources.paths, self._output.paths

    def _checked(self, shot: Shot) -> Start:
        predictor, space = self._predictor, self._sources.space
        warnings = list(self._sources.check(shot))
        start = start_of(shot, space.times(shot), self._request, predictor.pace, predictor.history)
        case = space.case(shot)
        given = predictor.scaling.scaled(start.given(space), case[LIVE])
        model = predictor.model.model
        self._judged[shot] = judge(predictor.trust, model, space.targets, case, given, warnings)
        return start

    def run(self, attributes: Mapping[str, Attribute]) -> list[str]:
        predictor, starts, space = self._predictor, self._starts, self._sources.space
        pace = predictor.pace
        self._say_plan()
        attributes = {**attributes, "history_frames": pace.history, "time_stride": pace.stride}
        blown_up, done, total = [], 0, sum(start.steps for start in starts)
        with (
            closing(self._sources),
            self._output.opened(attributes),
            progress("Predicting") as show,
            predictor.precisely(),
        ):
            for start in starts:
                case = space.case(start.shot)
                given = predictor.scaling.scaled(start.given(space), case[LIVE])
                rollout = Rollout(predictor.model.model, case, given)
                judged = self._judged[start.shot]
                self._output.begin(start, case[LIVE], judged.estimate)
                size = extent_of(space, start.shot).frames_per_block
                for first, states in rollout.blocks(start.steps, size):
                    self._output.add(first, states)
                    show((done + rollout.steps) / total, "")
                self._output.end(rollout, is_outside=bool(judged.warnings))
                done += start.steps
                if rollout.has_blown_up:
                    blown_up.append((start.shot.name, rollout.steps + 1))
        faults = []
        if blown_up:
            faults.append(f"{describe_blow_ups(blown_up, len(starts))} Earlier frames are kept.")
        if refusals := self._refusals:
            lines = listed(refusals, len(refusals))
            faults.append(f"Predicted {len(starts)}, and left out {len(refusals)}:{lines}")
        return faults

    def _say_plan(self) -> None:
        starts, pace = self._starts, self._predictor.pace
        for start in starts[:_LISTED]:
            say(describe_start(start, pace))
        if len(starts) > _LISTED:
            say(f"And so on, for {len(starts):,} trajectories in all.")
        for line in describe_defaults(starts, self._request, pace):
            say(line)
        if note := estimate_note(self._predictor.trust, max(start.steps for start in starts)):
            say(note)
        lines = [f"{s.name}: {text}" for s, own in self._judged.items() for text in own.warnings]
        if lines:
            say(f"Warnings:{listed(lines)}" if lines[1:] else f"Warning: {lines[0]}")
