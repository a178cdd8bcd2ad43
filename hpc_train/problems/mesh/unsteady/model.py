"""A step in time on a mesh: from a state to the coefficients of its modes, onward, and back."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from hpc_train.config import plugins
from hpc_train.datasets.loader import Batch
from hpc_train.geometry.loads import Reference, integrate_loads
from hpc_train.models.blocks import child_blocks
from hpc_train.models.mesh_net import MeshNet
from hpc_train.models.mode_net import ModeNet
from hpc_train.problems.mesh.unsteady.anchors import interpolated
from hpc_train.problems.mesh.unsteady.cases import (
    ANCHOR_ROWS,
    ANCHOR_WEIGHTS,
    CODE,
    FEATURES,
    GAPS,
    ROWS,
    WALL,
    WEIGHTS,
)
from hpc_train.problems.mesh.unsteady.modes import Modes
from hpc_train.problems.rollouts.model import StepModel
from hpc_train.problems.rollouts.options import RolloutOptions
from hpc_train.problems.rollouts.scaling import StateScaling
from hpc_train.problems.rollouts.space import LIVE, Case
from hpc_train.problems.trust.traits import Traits, embed_code

_GAIN, _SHIFT = "gain", "shift"  # Of a prepared case: they turn a state into normalised values.
_FAINT = 0.1  # Modes below this share of the first are scaled up less for the network.
_CHANGE_GAIN = 4.0  # The head starts at zero, and would take hundreds of steps to grow that far.
_CODE_GAIN = 0.3  # The detail network is then slower to learn the training cases by heart.
_DETAIL_SIZE = 0.2  # Of the normalised values that the detail network gives as 1.
_DETAIL_NETWORK = {"width": 48, "depth": 2}
_ROWS_AT_ONCE = 16384
_FORCE_WEIGHT = 1.0


class Projection(nn.Module):
    """Between normalised values on `(batch, channel, place)` and coefficients of the modes."""

    mean: Tensor
    shapes: Tensor
    weights: Tensor
    growth: Tensor
    gains: Tensor
    shifts: Tensor

    def __init__(self, modes: Modes, scaling: StateScaling) -> None:
        super().__init__()
        targets = modes.encoding.targets
        scales = np.array([own or 1.0 for own in targets.scales])
        for name, values in {
            "mean": modes.on_anchors(modes.mean),
            "shapes": modes.on_anchors(modes.shapes).reshape(len(modes.shapes), -1),
            "weights": modes.weights[:, None],
            "growth": np.reshape(targets.growth, (-1, len(scales))),
            "gains": scaling.scales / scales,
            "shifts": np.subtract(scaling.offsets, targets.offsets) / scales,
        }.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def prepare(self, case: Batch) -> Batch:
        shrink = (-case[CODE][:, : len(self.growth)] @ self.growth).exp()[..., None]
        return case | {_GAIN: shrink * self.gains[:, None], _SHIFT: shrink * self.shifts[:, None]}

    def normalised(self, state: Tensor, prepared: Batch) -> Tensor:
        return (state * prepared[_GAIN] + prepared[_SHIFT]) * prepared[LIVE]

    def coefficients(self, values: Tensor, case: Batch) -> Tensor:
        at_anchors = interpolated(values, case[ANCHOR_ROWS], case[ANCHOR_WEIGHTS])
        return ((at_anchors - self.mean) * self.weights).flatten(1) @ self.shapes.T

    def values(self, coefficients: Tensor, case: Batch, mean: float = 1.0) -> Tensor:
        """With `mean` 0, it gives the change of the values for a change of the coefficients."""
        at_anchors = (coefficients @ self.shapes).unflatten(1, self.mean.shape) + mean * self.mean
        return interpolated(at_anchors, case[ROWS], case[WEIGHTS])


class ModeModel(StepModel):
    units: Tensor
    pace: Tensor

    def __init__(self, modes: Modes, scaling: StateScaling, options: RolloutOptions) -> None:
        super().__init__(scaling, 1)
        self.modes, self.projection = modes, Projection(modes, scaling)
        encoding, count, code = modes.encoding, len(modes.sizes), len(modes.pace)
        for name, values in {"units": mode_units(modes), "pace": modes.pace}.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

        def make(width: int = 64 if count <= 64 else 128, depth: int = 3) -> ModeNet:
            return ModeNet((options.history or 1) * count, code, count, width, depth)

        self.network = plugins.call(make, "model_args", options.model_args)
        self.detail: MeshNet | None = None
        if not modes.is_exact:
            channels = len(scaling.scales)
            inputs = len(encoding.feature_means) + channels
            self.detail = MeshNet(inputs, code + count, channels, **_DETAIL_NETWORK)
        self.loss_weights = {"force": _FORCE_WEIGHT} if encoding.targets.loads else {}

    def prepare(self, case: Batch) -> Batch:
        with torch.autocast(self.pace.device.type, enabled=False):
            return self.projection.prepare(case)

    def advance(self, coefficients: Sequence[Tensor], code: Tensor) -> Tensor:
        """The coefficients that follow these, of which the oldest come first."""
        pace = (code * self.pace).sum(1, keepdim=True).exp()
        changes = [(later - earlier) / pace for earlier, later in pairwise(coefficients)]
        inputs = torch.cat([own / self.units for own in (coefficients[-1], *changes)], 1)
        change: Tensor = self.network(inputs, code).float()
        return coefficients[-1] + change * self.units * (_CHANGE_GAIN * pace)

    def decode(self, coefficients: Tensor, case: Batch) -> Tensor:
        """Normalised values: the modes, and between the anchors what interpolation misses."""
        with torch.autocast(coefficients.device.type, enabled=False):
            values = self.projection.values(coefficients, case)
        if self.detail is None:
            return values
        code = torch.cat([_CODE_GAIN * case[CODE], coefficients], 1)
        rows = torch.cat([case[FEATURES], values.transpose(1, 2)], 2)
        parts = [self.detail(own, code).float() for own in rows.split(_ROWS_AT_ONCE, 1)]
        detail = torch.cat(parts, 1) * (_DETAIL_SIZE * case[GAPS][..., None])
        return values + detail.transpose(1, 2) * case[LIVE]

    def change(self, history: Sequence[Tensor], prepared: Batch) -> Tensor:
        projection, states = self.projection, [history[0]]
        for change in reversed(history[1:]):
            states.insert(0, states[0] - change * self.changes)
        exactly = torch.autocast(self.pace.device.type, enabled=False)
        with exactly:
            before = [projection.normalised(own, prepared) for own in states]
            coefficients = [projection.coefficients(own, prepared) for own in before]
        wanted = self.advance(coefficients, prepared[CODE])
        values = self.decode(wanted, prepared)
        with exactly:
            # Interpolating there and back changes the coefficients a little. That would add up.
            missing = wanted - projection.coefficients(values, prepared)
            values = values + projection.values(missing, prepared, mean=0.0)
        return (values - before[-1]) / (prepared[_GAIN] * self.changes)

    def more_losses(self, state: Tensor, truth: Tensor, prepared: Batch) -> dict[str, Tensor]:
        if not self.loss_weights:
            return {}
        errors = (state - truth) * prepared[_GAIN]
        return {"force": force_of(errors, prepared[WALL], self.modes).abs().sum(1)}

    def traits(self, case: Case) -> Traits:
        return Traits(embed_code(torch.tensor(case[CODE])))

    def blocks(self) -> Mapping[str, Sequence[nn.Parameter]]:
        detail = {"detail": list(self.detail.parameters())} if self.detail else {}
        return {**child_blocks(self.network), **detail}

    def compilable(self) -> Sequence[nn.Module]:
        return [self.network]


def mode_units(modes: Modes) -> np.ndarray:
    """By mode: the coefficient that the network sees as 1."""
    return np.asarray(np.hypot(modes.sizes, _FAINT))


def force_of(values: Tensor, wall: Tensor, modes: Modes) -> Tensor:
    """On `(batch, axis)`, for a change of normalised values. Its unit is the wall's area times the
    usual stress on it."""
    layout, scaling = modes.encoding.layout, modes.encoding.targets
    first = len(layout.targets.points)
    scales = np.array(scaling.scales[first:])
    stresses = {
        name: values[:, first + n] * float(scales[n] / (scales.max() or 1.0))
        for n, name in enumerate(layout.targets.faces)
    }
    normals = wall[..., :-1]
    loads = integrate_loads(normals, normals, wall[..., -1], stresses, Reference())
    return torch.stack([loads[name] for name in scaling.loads[: layout.dim]], 1)
