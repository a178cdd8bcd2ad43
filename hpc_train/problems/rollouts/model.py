"""`StepModel`: one step in time, as the last state plus a predicted change."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise

import torch
from torch import Tensor, nn

from hpc_train.datasets.loader import Batch
from hpc_train.problems.rollouts.scaling import StateScaling
from hpc_train.problems.rollouts.space import LIVE, Case
from hpc_train.problems.trust.ranges import Range
from hpc_train.problems.trust.traits import Traits

# A rollout has blown up once a value is so many times larger than any in the training frames and in
# the frames that it started from. Values count from the training mean.
BLOW_UP_FACTOR = 10


class StepModel(nn.Module, ABC):
    """States are scaled, and on `(batch, channel, *places)`."""

    changes: Tensor
    peaks: Tensor
    is_anchored = False  # Whether each step also sees the frame that its rollout started from.
    loss_weights: Mapping[str, float] = {}  # Of the terms that `more_losses` gives.

    def __init__(self, scaling: StateScaling, place_axes: int) -> None:
        super().__init__()
        self.scaling = scaling
        changes = torch.tensor(scaling.changes).view(-1, *[1] * place_axes)
        self.register_buffer("changes", changes, persistent=False)
        self.register_buffer("peaks", torch.tensor(scaling.peaks), persistent=False)

    def prepare(self, case: Batch) -> Batch:
        """What stays the same during a rollout, computed once. It must keep `LIVE`."""
        return case

    def with_anchor(self, prepared: Batch, frame: Tensor) -> Batch:
        """For the steps of a rollout that started from `frame`."""
        return prepared

    @abstractmethod
    def change(self, history: Sequence[Tensor], prepared: Batch) -> Tensor:
        """The change to the next state, in units of the usual one.

        `history` has the last state, and then each change that led to it in those units, oldest
        first.
        """

    def more_losses(self, state: Tensor, truth: Tensor, prepared: Batch) -> dict[str, Tensor]:
        """Further loss terms of one step, such as the force's, with one value per sample."""
        return {}

    @abstractmethod
    def blocks(self) -> Mapping[str, Sequence[nn.Parameter]]:
        """As `Task.blocks`."""

    @abstractmethod
    def traits(self, case: Case) -> Traits:
        """For the error estimate. They leave the frames out, so that any phase is familiar."""

    def range_of(self, measure: str, seen: Sequence[float]) -> Range:
        """Of one of the traits' measures, from its values in training."""
        return Range.of(seen)

    def compilable(self) -> Sequence[nn.Module]:
        return [self]

    def fixed_weights(self) -> AbstractContextManager[None]:
        """Within it, the model may keep what it computes from its weights alone."""
        return nullcontext()

    def forward(self, frames: Sequence[Tensor], prepared: Batch) -> Tensor:
        changes = [(later - earlier) / self.changes for earlier, later in pairwise(frames)]
        change = self.change([frames[-1], *changes], prepared).float()
        return torch.addcmul(frames[-1], change, self.changes * prepared[LIVE])

    def roll_out(self, given: Tensor, prepared: Batch) -> Iterator[Tensor]:
        """The states after the frames `given` on `(batch, time, ...)`, without end.

        It has no other frames, so the truth cannot leak into a prediction.
        """
        frames, prepared = list(given.unbind(1)), self.with_anchor(prepared, given[:, -1])
        while True:
            frames = [*frames[1:], self(frames, prepared)]
            yield frames[-1]

    def limits(self, given: Tensor) -> Tensor:
        """On `(batch, channel)`: the magnitudes beyond which these rollouts have blown up."""
        own = given.abs().flatten(3).amax((1, 3))
        return BLOW_UP_FACTOR * torch.maximum(own, self.peaks).clamp(min=1)


def has_blown_up(state: Tensor, limits: Tensor) -> Tensor:
    """For each sample. A NaN counts too."""
    return ~(state.abs().flatten(2).amax(2) <= limits).all(1)
