"""`PhysicalStep`: a step model for tensors in physical units, each under its own name."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hpc_train.datasets.loader import Batch
from hpc_train.problems.rollouts.model import BLOW_UP_FACTOR, StepModel
from hpc_train.problems.rollouts.space import LIVE


class PhysicalStep(nn.Module, ABC):
    """From each target's last frames and the inputs to the next frame. `export` traces it.

    It scales as `StateScaling` does, so that it rounds like `infer`.
    """

    def __init__(self, model: StepModel, targets: Sequence[str]) -> None:
        super().__init__()
        self.model, self.targets, scaling = model, tuple(targets), model.scaling
        pairs = zip(targets, scaling.needs_double(), strict=True)
        # A subclass adds its inputs.
        self.dtypes = {name: torch.float64 if is_so else torch.float32 for name, is_so in pairs}

    @abstractmethod
    def case(self, named: Batch) -> Batch:
        """As `Space.case`, with a batch axis."""

    def to_places(self, name: str, values: Tensor) -> Tensor:
        """A target on all places of a state. It counts only where it is live."""
        return values

    def from_places(self, name: str, values: Tensor) -> Tensor:
        return values

    def scaled(self, named: Batch, live: Tensor) -> Tensor:
        """The given frames on `(batch, time, channel, *places)`."""
        scaling = self.model.scaling
        channels = [
            ((self.to_places(name, named[name]) - offset) / scale).float()
            for name, offset, scale in zip(
                self.targets, scaling.offsets, scaling.scales, strict=True
            )
        ]
        return torch.where(live[:, None], torch.stack(channels, 2), 0)

    def restored(self, state: Tensor, live: Tensor) -> Batch:
        scaling, found = self.model.scaling, {}
        for n, name in enumerate(self.targets):
            values = state[:, n].double() * scaling.scales[n] + scaling.offsets[n]
            values = torch.where(live[:, n % live.shape[1]], values.to(self.dtypes[name]), 0)
            found[name] = self.from_places(name, values)
        return found

    def forward(self, named: Batch) -> Batch:
        prepared = self.model.prepare(self.case(named))
        frames = self.scaled(named, prepared[LIVE]).unbind(1)
        return self.restored(self.model(frames, prepared), prepared[LIVE])

    def blow_up_limits(self) -> dict[str, list[float]]:
        """Each target's lower and upper limit, for a start within the training frames' range."""
        scaling, limits = self.model.scaling, {}
        for n, name in enumerate(self.targets):
            reach = BLOW_UP_FACTOR * max(scaling.peaks[n], 1) * scaling.scales[n]
            limits[name] = [scaling.offsets[n] - reach, scaling.offsets[n] + reach]
        return limits
