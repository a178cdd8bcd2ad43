"""What a run remembers of its trajectories, to resume, to find its splits again, and to warn."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from hpc_train.datasets.shot_file import Shot
from hpc_train.distributed.console import say
from hpc_train.problems.rollouts.store import Checked
from hpc_train.problems.rollouts.trajectories import Parts, Trajectory

HISTORY = "rollout_history"  # The entry of a checkpoint.
_NAMES_SHOWN = 3


@dataclass(frozen=True)
class TrajectoryHistory:
    time_step: float  # Between two stored frames.
    is_time_stated: bool  # False where the files have no time coordinate.
    time_units: str
    shots: dict[str, Checked]  # By name.
    # By split: each shot's name, the first of its frames in that split, and their count.
    parts: dict[str, list[tuple[str, int, int]]]
    # The checksums of the whole shots that this run, or one that it started from, has trained on.
    trained: list[str]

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


def warn_of_trained(parts: Parts, checked: Mapping[Shot, Checked], seen: Collection[str]) -> None:
    for split in (split for split in parts if split != "train"):
        if names := [own.shot.name for own in parts[split] if checked[own.shot].checksum in seen]:
            more = ", ..." if len(names) > _NAMES_SHOWN else ""
            say(
                f"Warning: the model has trained on {len(names)} of the {split} trajectories "
                f"({', '.join(names[:_NAMES_SHOWN])}{more}), so that split's score is too good."
            )
