"""The rollouts of one split, and which of them a report shows."""

import math
from functools import cached_property

from hpc_train.geometry.grids import Array
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.sample_scores import PICKS, SampleScores
from hpc_train.util.errors import InputError
from hpc_train.util.plotting.style import number


class Rollouts:
    def __init__(self, scored: SampleScores) -> None:
        self.scored, self.split, self.files = scored, scored.split, scored.predictions
        assert self.files.times is not None
        self.times: Array = self.files.times
        self.blown_up = scored.blown_up
        self.bounded = sorted(shot for shot in scored.scores if shot not in self.blown_up)

    def value(self, shot: str, name: str) -> float:
        return self.scored.scores[shot].get(name, math.nan)

    def steps(self, shot: str) -> int:
        """Those that were predicted."""
        return int(self.value(shot, "frame_count"))

    def true_steps(self, shot: str) -> int:
        """A rollout may outlast its truth, or blow up before that ends."""
        return int(self.value(shot, "true_frame_count"))

    def period(self, shot: str) -> float:
        """In steps: the shorter of the true and the predicted one. It is NaN if neither has one."""
        found = [self.value(shot, name) for name in ("frequency", "frequency_hat")]
        if not (known := list(filter(math.isfinite, found))):
            return math.nan
        return float(1 / (max(known) * (self.times[1] - self.times[0])))

    @cached_property
    def picks(self) -> dict[str, str]:
        """Shots by their part in the report. The first is the most typical one."""
        found: dict[str, str] = {}
        if self.scored.ranked:
            found["median"] = self.scored.shot("median")
            if (worst := self.scored.shot("worst")) != found["median"]:
                found["worst"] = worst
        elif self.bounded:
            found["first"] = self.bounded[0]
        if playable := [shot for shot in self.blown_up if self.steps(shot)]:
            found["blown_up"] = playable[len(playable) // 2]
        return found

    def shot(self, sample: str) -> str:
        """`sample` is one of `PICKS` or a shot's name. Without errors, any shot is the median."""
        if sample in PICKS and not self.scored.ranked:
            if sample != "median" or not self.picks:
                raise InputError(
                    f"No {self.split} rollout has an error, so none is the {sample}: they have "
                    "blown up, or have no truth. Name a shot instead."
                )
            return next(iter(self.picks.values()))
        if not self.steps(shot := self.scored.shot(sample)):
            raise InputError(f"The rollout {shot} blew up in its first step, so it has no frame.")
        return shot

    def title(self, pick: str) -> str:
        shot = self.picks[pick]
        if shot in self.blown_up:
            return f"A {self.split} rollout that blew up: {shot}, in step {self.blown_up[shot]:,}"
        error = f", {number(self.scored.error(shot), HEADLINE)}" if self.scored.ranked else ""
        return f"The {pick} {self.split} rollout: {shot}{error}"

    @property
    def time_label(self) -> str:
        return f"time [{units}]" if (units := self._units) else "time"

    @property
    def _units(self) -> str:
        return "" if self.files.time_units in ("1", "unknown") else self.files.time_units

    def moment(self, frame: int) -> str:
        """Such as "step 3, t = 0.75 s"."""
        return f"step {frame + 1:,}, t = {self.times[frame]:.7g} {self._units}".rstrip()
