"""One trajectory's rollout, block by block, which stops if it blows up."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch

from hpc_train.geometry.grids import Array
from hpc_train.problems.rollouts.model import StepModel, has_blown_up
from hpc_train.problems.rollouts.space import Case
from hpc_train.util.stall_guard import report_progress


class Rollout:
    """It runs alone, so its bits depend neither on the ranks nor on the other trajectories."""

    def __init__(self, model: StepModel, case: Case, given: Array) -> None:
        """`given` are the scaled frames that it starts from."""
        self.steps = 0  # Those that it has given.
        self.has_blown_up = False  # In the step after them.
        self._model, device = model, model.peaks.device
        start = torch.tensor(given, device=device)[None]
        batch = {name: torch.tensor(own, device=device)[None] for name, own in case.items()}
        with torch.no_grad():
            self._states = model.roll_out(start, model.prepare(batch))
        self._limits, self._shape = model.limits(start), given.shape[1:]

    @torch.no_grad()
    def take(self, count: int) -> Array:
        """The next scaled states on `(time, channel, *places)`; fewer if it blows up."""
        states = []
        with self._model.fixed_weights():
            for state in islice(self._states, 0 if self.has_blown_up else count):
                if has_blown_up(state, self._limits).item():
                    self.has_blown_up = True
                    break
                states.append(state[0].cpu().numpy())
                report_progress()
        self.steps += len(states)
        return np.array(states, np.float32).reshape(-1, *self._shape)

    def blocks(self, steps: int, size: int) -> Iterator[tuple[int, Array]]:
        """Each block of at most `size` states, with the number of its first step."""
        while self.steps < steps and len(states := self.take(min(size, steps - self.steps))):
            yield self.steps - len(states), states
