"""Learning steady flow from geometry: one loss per level, and the relative error on the finest."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hpc_train.datasets.layout import COARSENESS, LABELLED, Layout
from hpc_train.datasets.loader import Batch
from hpc_train.datasets.shots import Shots
from hpc_train.datasets.statistics import Statistics
from hpc_train.problems.steady.label_free import Monotonicity, Residuals
from hpc_train.problems.steady.loss_options import LossArguments, loss_weights
from hpc_train.problems.steady.metrics import Metrics
from hpc_train.problems.steady.model import Surrogate
from hpc_train.problems.steady.options import LABEL_FREE, SUPERVISED, SteadyOptions
from hpc_train.problems.steady.scores import Comparison, ErrorNorm
from hpc_train.runfiles.names import HEADLINE, error_names
from hpc_train.training.loss_terms import hinged_loss
from hpc_train.training.task import Scores, Task

_COARSE_WEIGHT = 0.25  # Of each coarser level's loss, beside 1 for the finest.


class FlowTask(Task):
    model: Surrogate
    splits: Mapping[str, Shots]

    def __init__(
        self,
        splits: Mapping[str, Shots],
        model: Surrogate,
        statistics: Statistics,
        options: SteadyOptions,
        augmentations: Sequence[Callable[[Batch, int], Batch]] = (),
    ) -> None:
        self.splits, self.model, self._augmentations = splits, model, augmentations
        self.statistics, self.options = statistics, options
        self.weights = loss_weights(options)
        self.arguments = LossArguments.parse(options.loss_args)
        layout = model.layout
        self.spacing = self.arguments.grid_spacing(layout, statistics)
        # Score revision 1 has no norm: each target's error is relative to that target's own values.
        is_normed, device = options.score_revision > 1, model.target_unit.device
        self.norm = norm = ErrorNorm(layout, statistics, device) if is_normed else None
        self.selection_metric = HEADLINE if norm else "rel_l2"
        of_quantities = error_names(layout.targets, f"{HEADLINE}_{{split}}", layout.numbers)[1:]
        self.error_names = [HEADLINE, *of_quantities]
        self.metrics = Metrics(options.metrics or (), layout, self.spacing, statistics.cell, norm)
        # Hinged supervision asks whose residuals are smaller, the label's or the prediction's.
        named = {*self.weights, *(("continuity", "wall") if "hinged" in self.weights else ())}
        residuals = [name for name in ("continuity", "momentum", "wall") if name in named]
        self.residuals = Residuals(residuals, layout, self.spacing, norm) if residuals else None
        self._monotonicity = None
        if "monotonicity" in self.weights:
            self._monotonicity = Monotonicity(self.arguments, layout, statistics, centred=is_normed)
        # `loss_type` is logged on each level, whether or not it is among the weighted terms.
        self._logged = options.loss_type.removesuffix("_loss")
        self._kinds = [n for n in SUPERVISED if n in self.weights or n == self._logged]
        self._phases = [f"{{split}}_Lv{level}" for level in model.network.levels]
        self._evaluation_only = list(self.metrics.measures)
        if "train" in splits:
            self._coverage = dict.fromkeys((*SUPERVISED, "hinged"), splits["train"].labelled_share)

    @staticmethod
    def collate(samples: list[Batch]) -> Batch:
        """In a worker, torch's own would make a block of shared memory for each field."""
        return {name: torch.stack([sample[name] for sample in samples]) for name in samples[0]}

    def augment(self, batch: Batch, epoch: int) -> Batch:
        for augmentation in self._augmentations:
            batch = augmentation(batch, epoch)
        return batch

    def blocks(self) -> Mapping[str, Sequence[nn.Parameter]]:
        return self.model.network.blocks()

    def _for_watchers(self) -> Task:
        return in_physical_units(self) if self.model.layout.offsets else self

    def _largest_pass(self) -> int | None:
        return self.model.network.largest_pass()

    def _compilable(self) -> Sequence[nn.Module]:
        return self.model.network.compilable()

    def score(self, batch: Batch) -> Scores:
        return self.predict_and_score(batch)[1]

    def predict_and_score(self, batch: Batch) -> tuple[dict[int, Tensor], Scores]:
        """The predictions are by level, less the layout's offsets, and not masked."""
        model, given = self.model, batch["given"]
        predictions: dict[int, Tensor] = {}
        by_level: list[dict[str, Tensor]] = []
        metrics, applies = {}, {}
        outputs = model.by_level(given, batch.get(COARSENESS))
        scales = model.target_unit, model.target_spread, self.arguments.huber_delta
        levels = list(zip(model.network.levels, self._phases, strict=True))
        for level, phase in levels[: self.depth]:
            self._enter_phase(phase)
            predictions[level] = flow = next(outputs)
            if flow.requires_grad:  # So that the backward pass is timed per level too.
                flow.register_hook(lambda _, phase=phase: self._enter_phase(phase))
            truth, fluid = batch[f"targets{level}"], batch[f"fluid{level}"].float()
            compared = Comparison(flow, truth, fluid, self.norm)
            terms = {kind: compared.loss(kind, *scales) for kind in self._kinds}
            metrics[f"log_loss_{{split}}_{self._logged}_loss_Lv{level}"] = terms[self._logged]
            by_level.append(terms)
        *coarse, last = by_level
        losses = {k: sum((_COARSE_WEIGHT * at[k] for at in coarse), last[k]) for k in self._kinds}
        if level == model.layout.levels - 1:
            if self.norm:
                metrics |= zip(self.error_names, compared.errors(), strict=True)
            overall, per_target = compared.relative()
            names = [f"rel_l2_{{split}}_{name}" for name in model.layout.targets]
            metrics |= {"rel_l2": overall, **dict(zip(names, per_target.T, strict=True))}
            if not model.training:
                metrics |= self.metrics(flow, truth, fluid, given)
            losses |= self._label_free(flow, truth, fluid, given, losses[self._logged])
        else:  # A stage that stops at a coarse level has labels only.
            losses["hinged"] = losses[self._logged]
            losses |= dict.fromkeys(LABEL_FREE, 0 * losses["hinged"].detach())
            applies = dict.fromkeys(LABEL_FREE, losses["wall"] != 0)
        if model.layout.unlabelled:
            labelled = batch[LABELLED][:, 0].bool()
            applies |= dict.fromkeys((*metrics, *SUPERVISED, "hinged"), labelled)
        return predictions, Scores(losses, metrics, applies)

    def _label_free(
        self, flow: Tensor, truth: Tensor, fluid: Tensor, given: Tensor, supervised: Tensor
    ) -> dict[str, Tensor]:
        terms = self.residuals(flow, given, fluid) if self.residuals else {}
        if self.residuals and "hinged" in self.weights:
            of_label = self.residuals(truth, given, fluid)
            costs = (sum(each.values(), 0 * supervised) for each in (terms, of_label))
            terms["hinged"] = hinged_loss(supervised, *costs)
        if self._monotonicity:
            terms["monotonicity"] = self._monotonicity(self.model, flow, given)
        return terms


def in_physical_units(task: Any) -> Any:
    """A copy of a `FlowTask` that shares its weights and data. Fields with offsets are float64."""
    model, shown = task.model, copy(task)
    shown.model = copy(model)
    shown.model.forward = lambda given: model(model.shifted(given))
    shown.splits = {split: _PhysicalShots(data) for split, data in task.splits.items()}

    def less_offsets(batch: Batch) -> Batch:
        targets = {
            key: (batch[key] - offsets).float()
            for key, offsets in _target_offsets(batch, model.layout).items()
        }
        return batch | targets | {"given": model.shifted(batch["given"])}

    shown.score = lambda batch: task.score(less_offsets(batch))
    shown._for_watchers = lambda: shown
    return shown


class _PhysicalShots:
    def __init__(self, data: Shots) -> None:
        self._data, self.shots, self.layout = data, data.shots, data.layout

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, index: int) -> Batch:
        sample, layout = dict(self._data[index]), self.layout
        for key, offsets in _target_offsets(sample, layout).items():
            sample[key] = sample[key] + offsets
        fields = zip(layout.given, sample["given"].numpy(), strict=True)
        given = np.stack([layout.restored(name, field) for name, field in fields])
        return sample | {"given": torch.from_numpy(given)}


def _target_offsets(fields: Batch, layout: Layout) -> dict[str, Tensor]:
    """What to add to each level's targets: their offsets, but 0 in solids and unlabelled shots."""
    if not any(values := [layout.offset(name) for name in layout.targets]):
        return {}
    cell = [1] * layout.dim
    offsets = fields["given"].new_tensor(values, dtype=torch.float64).view(-1, *cell)
    if LABELLED in fields:
        offsets = offsets * fields[LABELLED].view(*fields[LABELLED].shape, *cell)
    return {f"targets{n}": offsets * fields[f"fluid{n}"] for n in range(layout.levels)}
