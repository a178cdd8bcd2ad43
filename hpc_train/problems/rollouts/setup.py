"""A rollout task as built for one run: its log lines and its inference."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from hpc_train.problems.rollouts.history import TrajectoryHistory
from hpc_train.problems.rollouts.scoring import score_split
from hpc_train.problems.rollouts.store import FrameStore
from hpc_train.problems.rollouts.task import RolloutTask
from hpc_train.problems.rollouts.trajectories import Parts
from hpc_train.problems.rollouts.trust.calibration import calibration_cases
from hpc_train.problems.rollouts.windows import ScoredWindows, TrainingWindows
from hpc_train.problems.setup import InferencePass, Setup, fingerprint
from hpc_train.problems.trust.estimate import FEWEST_TRAINED
from hpc_train.problems.trust.traits import SolvedCase
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.stored import to_stored
from hpc_train.util.netcdf import Attribute
from hpc_train.util.plotting.style import counted


@dataclass(kw_only=True)
class RolloutSetup(Setup):
    task: RolloutTask
    store: FrameStore
    parts: Parts
    history: TrajectoryHistory

    def attributes(self) -> dict[str, Attribute]:
        space = self.store.space
        return {
            "quantities": json.dumps([to_stored(own) for own in space.quantities]),
            # CF reserves the attribute `history` for a file's own.
            "history_frames": space.options.history or 0,
            "time_stride": space.options.time_stride or 0,
            **{f"fingerprint_{split}": self.split_fingerprint(split) for split in self.parts},
            **space.attributes(),
        }

    def describe_model(self) -> str:
        return self.store.space.describe_model()

    def describe_augmentation(self) -> Iterator[str]:
        return self.store.space.describe_augmentation()

    def describe_scores(self) -> Iterator[str]:
        options, windows = self.store.space.options, self.task.splits["train"]
        assert isinstance(windows, TrainingWindows)
        growth = f", growing to {windows.unroll} during the run" if windows.unroll > 1 else ""
        if windows.drift_steps:
            growth += (
                f", in its second half after a drift of {counted(windows.drift_steps, 'step')}"
            )
        frames = counted(options.history or 0, "frame")
        if self.store.space.is_anchored:
            frames += " and its rollout's anchor,"
        yield (
            f"Samples: {len(windows):,} windows. The model sees {frames} "
            f"and predicts 1 step{growth}; input noise {options.input_noise:g}."
        )
        if isinstance(scored := self.task.splits.get("validation"), ScoredWindows):
            names = ", ".join(own.name for own in self.store.space.quantities)
            yield (
                f"Score: {HEADLINE} is the relative RMS error of {names}. In validation it is that "
                f"of {counted(len(scored), 'rollout')} of up to {counted(scored.steps, 'step')}."
            )

    def sample_names(self, split: str) -> Sequence[str]:
        return [own.shot.name for own in self.parts[split]]

    def sample_count(self, split: str) -> int:
        return len(self.parts[split])

    def split_fingerprint(self, split: str) -> str:
        checked, members = self.store.checked, self.parts[split]
        return fingerprint({t.shot.name: [checked[t.shot].checksum, t.first] for t in members})

    def calibration_cases(self) -> Sequence[Callable[[], SolvedCase]] | None:
        if len(self.history.parts["train"]) < FEWEST_TRAINED:
            return None
        return calibration_cases(self.store, self.parts, self.history, self.task.model)

    def infer(self, split: str, given: InferencePass) -> dict[str, float]:
        return score_split(self.store, split, self.parts[split], self.task.model.eval(), given)
