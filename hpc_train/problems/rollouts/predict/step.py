"""`PhysicalStep`: a step model for tensors in physical units, each under its own name."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn

from hpc_train.datasets.loader import Batch
from hpc_train.geometry.grids import Array
from hpc_train.problems.rollouts.model import BLOW_UP_FACTOR, StepModel
from hpc_train.problems.rollouts.space import LIVE, Case


class PhysicalStep(nn.Module, ABC):
    """From each target's last frames and the inputs to the next frame. `export` traces it.

    It scales as `StateScaling` does, so that it rounds like `infer`.
    """

    offsets: Tensor
    scales: Tensor
    warnings: Sequence[str] = ()  # Of a case that the step is fixed to.

    def __init__(self, model: StepModel, targets: Sequence[str]) -> None:
        super().__init__()
        self.model, self.targets, scaling = model, tuple(targets), model.scaling
        # These are tensors, since the ONNX exporter rounds a Python number to float32.
        for name, values in {"offsets": scaling.offsets, "scales": scaling.scales}.items():
            own = torch.tensor(values, dtype=torch.float64, device=model.peaks.device)
            self.register_buffer(name, own, persistent=False)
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
        channels = []
        for n, name in enumerate(self.targets):
            values = self.to_places(name, named[name])
            offset, scale = (own[n].to(values.dtype) for own in (self.offsets, self.scales))
            channels.append(((values - offset) / scale).float())
        return torch.where(live[:, None], torch.stack(channels, 2), 0)

    def restored(self, state: Tensor, live: Tensor) -> Batch:
        found = {}
        for n, name in enumerate(self.targets):
            values = state[:, n].double() * self.scales[n] + self.offsets[n]
            values = torch.where(live[:, n % live.shape[1]], values.to(self.dtypes[name]), 0)
            found[name] = self.from_places(name, values)
        return found

    def input_warnings(self, case: Case) -> Iterable[str]:
        """As `Space.input_warnings`, for one sample of what `case` gives."""
        return ()

    def miss_scales(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """As `Space.miss_scales`, for what `restored` gives."""
        return {}

    @property
    def anchor_names(self) -> dict[str, str]:
        """The further inputs of an anchored model's single step, and the target of each."""
        return {f"{name}_anchor": name for name in self.targets if self.model.is_anchored}

    def forward(self, named: Batch) -> Batch:
        prepared = self.model.prepare(self.case(named))
        if anchors := {target: named[name][:, None] for name, target in self.anchor_names.items()}:
            prepared = self.model.with_anchor(prepared, self.scaled(anchors, prepared[LIVE])[:, 0])
        frames = self.scaled(named, prepared[LIVE]).unbind(1)
        return self.restored(self.model(frames, prepared), prepared[LIVE])

    def blow_up_limits(self) -> dict[str, list[float]]:
        """Each target's lower and upper limit, for a start within the training frames' range."""
        scaling, limits = self.model.scaling, {}
        for n, name in enumerate(self.targets):
            reach = BLOW_UP_FACTOR * max(scaling.peaks[n], 1) * scaling.scales[n]
            limits[name] = [scaling.offsets[n] - reach, scaling.offsets[n] + reach]
        return limits
