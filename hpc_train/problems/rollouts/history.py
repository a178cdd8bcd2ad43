"""What a run remembers of its trajectories, to resume, to find its splits again, and to warn."""

from collections.abc import Mapping
from dataclasses import dataclass

from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.trajectories.times import Times, step_text
from hpc_train.problems.rollouts.store import Checked
from hpc_train.problems.rollouts.trajectories import Parts, Trajectory
from hpc_train.util.errors import InputError

HISTORY = "rollout_history"  # The entry of a checkpoint.


@dataclass(frozen=True)
class TrajectoryHistory:
    time_step: float  # Between two stored frames.
    is_time_stated: bool  # False where the files have no time coordinate.
    time_units: str
    shots: dict[str, Checked]  # By name.
    # By split: each shot's name, the first of its frames in that split, and their count.
    parts: dict[str, list[tuple[str, int, int]]]
    trained: dict[str, int]  # See `trained_frames`.

    def require_step(self, times: Times, source: object) -> None:
        step, units = self.time_step, self.time_units
        if self.is_time_stated and times.is_stated and not times.has_step(step, units):
            raise InputError(
                f"The frames of {source} are {step_text(times.step, times.units)} apart, and the "
                f"run has learnt from frames that are {step_text(step, units)} apart. Resample "
                f"them, as `hpc-train import --time all --time_step {step:g}` does."
            )

    def digests(self) -> dict[str, str]:
        return {
            f"{split}/{name}": self.shots[name].checksum
            for split, own in self.parts.items()
            for name, _, _ in own
        }

    def found_again(self, checked: Mapping[Shot, Checked]) -> Parts:
        """The run's splits among these shots. A shot is known by its values, under any name."""
        by_checksum = {own.checksum: shot for shot, own in checked.items()}
        by_both = {(shot.name, own.checksum): shot for shot, own in checked.items()}
        parts: Parts = {}
        for split, own in self.parts.items():
            for name, first, frames in own:
                checksum = self.shots[name].checksum
                if shot := by_both.get((name, checksum)) or by_checksum.get(checksum):
                    parts.setdefault(split, []).append(Trajectory(shot, first, frames))
        return {split: list(dict.fromkeys(own)) for split, own in parts.items()}


def stored_parts(parts: Parts) -> dict[str, list[tuple[str, int, int]]]:
    return {split: [(t.shot.name, t.first, t.frames) for t in own] for split, own in parts.items()}
