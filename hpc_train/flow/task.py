"""Learning steady flow from geometry: one loss per level, and the relative error on the finest."""

from collections.abc import Mapping

from torch import Tensor

from hpc_train.config.options import LossType
from hpc_train.data.loader import Batch
from hpc_train.data.shots import Shots
from hpc_train.flow.mirror import Mirror
from hpc_train.flow.scores import relative_l2, sample_loss
from hpc_train.flow.surrogate import Surrogate
from hpc_train.probes.phases import PhaseClock
from hpc_train.training.task import Scores, Task, for_split

_COARSE_WEIGHT = 0.25  # Of each coarser level's loss, beside 1 for the finest.


class FlowTask(Task):
    model: Surrogate
    selection_metric = "rel_l2_{split}"

    def __init__(
        self,
        splits: Mapping[str, Shots],
        model: Surrogate,
        loss_type: LossType,
        mirror: Mirror | None = None,
    ) -> None:
        self.splits = splits
        self.model = model
        self._loss_type = loss_type
        self._mirror = mirror
        levels = range(model.layout.levels)
        self._loss_names = [f"log_loss_{{split}}_{loss_type}_Lv{level}" for level in levels]
        self._target_names = [f"rel_l2_{{split}}_{name}" for name in model.layout.targets]
        self.metric_names = [*self._loss_names, self.selection_metric, *self._target_names]
        self.phase_names = [f"{{split}}_Lv{level}" for level in levels]

    def augment(self, batch: Batch, epoch: int) -> Batch:
        return self._mirror(batch, epoch) if self._mirror else batch

    def score(self, batch: Batch, split: str, clock: PhaseClock) -> Scores:
        return self.predict_and_score(batch, split, clock)[1]

    def predict_and_score(
        self, batch: Batch, split: str, clock: PhaseClock
    ) -> tuple[list[Tensor], Scores]:
        """The predictions are per level, in physical units, and not masked."""
        predictions, losses = [], []
        levels = self.model.by_level(batch["given"])
        for level, name in enumerate(self.phase_names):
            phase = for_split(name, split)
            clock.switch(phase)
            predictions.append(next(levels))
            truth, fluid = batch[f"targets{level}"], batch[f"fluid{level}"].float()
            loss = sample_loss(
                self._loss_type,
                predictions[-1],
                truth,
                fluid,
                self.model.target_unit,
                self.model.output_std,
            )
            if loss.requires_grad:
                # Backward undoes the levels in reverse, each from its loss on.
                loss.register_hook(lambda _, phase=phase: clock.switch(phase))
            losses.append(loss)
        overall, per_target = relative_l2(predictions[-1].detach(), truth, fluid)
        metrics = dict(zip(self.metric_names, [*losses, overall, *per_target.T], strict=True))
        total = sum((_COARSE_WEIGHT * loss for loss in losses[:-1]), losses[-1]).sum()
        clock.switch(None)
        return predictions, Scores(total, metrics)
