"""The task on meshes: it trains on rollouts of the coefficients, and validates on whole states."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from hpc_train.datasets.loader import Batch, Samples
from hpc_train.problems.mesh.unsteady.cases import WALL
from hpc_train.problems.mesh.unsteady.model import ModeModel, force_of
from hpc_train.problems.mesh.unsteady.windows import (
    FRAME,
    FRAME_COEFFICIENTS,
    MODE_FORCES,
    WINDOW_CODES,
)
from hpc_train.problems.rollouts.model import StepModel
from hpc_train.problems.rollouts.space import LIVE, Space
from hpc_train.problems.rollouts.task import LENGTH, RolloutTask, mean_over_steps
from hpc_train.problems.rollouts.unrolling import unrolled_steps
from hpc_train.problems.rollouts.windows import GIVEN, STEPS, TRUTH
from hpc_train.runfiles.names import HEADLINE
from hpc_train.training.task import Scores

_TINY = 1e-30  # Keeps the gradient of a root finite where the error is zero.


class ModeTask(RolloutTask):
    """A quantity's normalised values have a size near 1, so their RMS error is a relative one."""

    model: ModeModel

    def __init__(self, splits: Mapping[str, Samples], model: StepModel, space: Space) -> None:
        super().__init__(splits, model, space)
        modes, like = self.model.modes, model.peaks
        channels = range(len(space.targets))
        members = np.array([[c in own.columns for own in space.quantities] for c in channels])
        shapes = modes.on_anchors(modes.shapes).swapaxes(0, 1).astype(float)
        products = shapes @ shapes.swapaxes(1, 2) / modes.live.sum(1)[:, None, None]
        # On (mode, quantity * mode): they give a quantity's mean square over the anchors.
        self._products = like.new_tensor(np.einsum("ckl,cq->kql", products, members)).flatten(1)
        self._members = like.new_tensor(members)

    def score(self, batch: Batch) -> Scores:
        if WINDOW_CODES not in batch:
            return super().score(batch)
        model, frames = self.model, list(batch[GIVEN].flatten(0, 1).unbind(1))
        states, steps = [], unrolled_steps(self._progress, batch[TRUTH].shape[2])
        for step in range(steps):
            states.append(model.advance(frames, batch[WINDOW_CODES].flatten(0, 1)))
            frames = [*frames[1:], self.unrolling.fed_back(states[-1], step)]
        truth = batch[TRUTH][:, :, :steps]
        misses = torch.stack(states, 1).view_as(truth) - truth
        detail = self._detail_errors(batch) if model.detail else None
        with torch.autocast(misses.device.type, enabled=False):
            is_known = torch.arange(steps, device=misses.device) < batch[STEPS][:, None]
            products = (misses @ self._products).unflatten(3, (-1, misses.shape[3]))
            squares = (products * misses[..., None, :]).sum(4).clamp(min=0)
            errors = mean_over_steps((squares + _TINY).sqrt().mean(1), is_known)
            forces = misses @ batch[MODE_FORCES][:, None]
            force = mean_over_steps(forces.abs().sum(3).mean(1), is_known)
            if detail is not None:
                squares = detail.square().sum(2) / batch[LIVE].sum(2)
                errors = errors + (squares @ self._members + _TINY).sqrt()
                if model.loss_weights:
                    force = force + force_of(detail, batch[WALL], model.modes).abs().sum(1)
        losses = {"state": errors.mean(1)} | dict.fromkeys(model.loss_weights, force)
        metrics = {HEADLINE: errors.mean(1), **dict(zip(self._names, errors.T, strict=True))}
        if not model.training:  # The trainer learns the metrics' names from such a batch.
            metrics |= dict.fromkeys(self._evaluation_only, torch.full_like(force, torch.nan))
        return Scores(losses, metrics | {LENGTH: batch[STEPS].clamp(max=steps)})

    def _detail_errors(self, batch: Batch) -> Tensor:
        """Of the normalised values that a frame's true coefficients give, at the drawn places."""
        prepared = self.model.prepare(batch)
        truth = self.model.projection.normalised(batch[FRAME], prepared)
        return self.model.decode(batch[FRAME_COEFFICIENTS], prepared) - truth
