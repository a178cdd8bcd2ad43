"""What `load_surrogate` gives of a rollout beside its frames."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from hpc_train.geometry.grids import Array
from hpc_train.problems.rollouts.predict.step import PhysicalStep
from hpc_train.problems.rollouts.trust.judging import Judgement, estimate_note
from hpc_train.problems.trust.estimate import Trust
from hpc_train.problems.trust.lazy_estimate import WithLazyEstimate
from hpc_train.runfiles.calibration import ESTIMATED_ERROR


@dataclass(frozen=True)
class Results:
    trust: Trust
    step: PhysicalStep
    judged: Sequence[Judgement]  # By sample.
    is_batch: bool

    def of(self, found: dict[str, Any], steps: Array | int) -> dict[str, Any]:
        """`found` are the frames of these steps, which count from 0."""
        names = self.trust.growth.names if self.trust.growth else [ESTIMATED_ERROR]
        estimate = partial(self._estimates, found, steps)
        return WithLazyEstimate(found, lambda: [*names, "warnings"], estimate)

    def _estimates(self, found: Mapping[str, Any], steps: Array | int) -> dict[str, Any]:
        if note := estimate_note(self.trust, int(np.max(steps)) + 1):
            warnings.warn(note, stacklevel=3)
        each = np.array([own.estimate for own in self.judged])
        each = each.reshape(-1, *[1] * np.ndim(steps)) if self.is_batch else each[0]
        numbers = {ESTIMATED_ERROR: each * np.ones(np.shape(steps))}
        if growth := self.trust.growth:
            values = {n: a.cpu().numpy() if isinstance(a, Tensor) else a for n, a in found.items()}
            numbers = growth.at(steps, each, values, self.step.miss_scales(values))
        texts = [own.warnings for own in self.judged]
        return numbers | {"warnings": texts if self.is_batch else texts[0]}
