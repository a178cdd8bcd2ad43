"""What a run remembers of its trajectories, to resume, to find its splits again, and to warn."""

from dataclasses import dataclass
from itertools import chain

from hpc_train.datasets.trajectories.times import Times, step_text
from hpc_train.distributed.console import say
from hpc_train.problems.rollouts.store import Checked, FrameStore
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

    def found_again(self, store: FrameStore, *, is_own_folder: bool) -> Parts:
        """The run's splits among a set's shots. A shot is known by its values under any name, and
        in the run's own folder by its name too, though it was saved again or has grown."""
        checked = store.checked
        by_name = {shot.name: shot for shot in checked}
        by_checksum = {own.checksum: shot for shot, own in checked.items()}
        parts: Parts = {}
        for split, name, first, frames in ((s, *t) for s, own in self.parts.items() for t in own):
            checksum, shot = self.shots[name].checksum, by_name.get(name)
            if not shot or checked[shot].checksum != checksum:
                shot = by_checksum.get(checksum, shot if is_own_folder else None)
            if shot is None:
                continue
            if checked[shot].checksum != checksum:
                say(f"Warning: {shot} has changed since training. It stays in the {split} split.")
                # A whole trajectory keeps any new frames, and a part in time keeps its own.
                is_part = sum(own[0] == name for own in chain(*self.parts.values())) > 1
                left = max(0, store.extents[shot].times.frames - first)
                frames = min(frames, left) if is_part else left
            parts.setdefault(split, []).append(Trajectory(shot, first, frames))
        return {split: list(dict.fromkeys(own)) for split, own in parts.items()}


def stored_parts(parts: Parts) -> dict[str, list[tuple[str, int, int]]]:
    return {split: [(t.shot.name, t.first, t.frames) for t in own] for split, own in parts.items()}
