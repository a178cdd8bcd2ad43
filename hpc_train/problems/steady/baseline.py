"""The errors of the mean training field, which a model must beat."""

import torch
from torch import Tensor

from hpc_train.distributed.communicator import Communicator
from hpc_train.problems.steady.scores import Comparison, ErrorNorm
from hpc_train.problems.steady.task import FlowTask
from hpc_train.runfiles.names import HEADLINE_BASELINE, error_names
from hpc_train.training.meters import Meters


class Baseline:
    def __init__(self, task: FlowTask, device: torch.device) -> None:
        layout, statistics = task.model.layout, task.statistics
        errors = error_names(layout.targets, f"{HEADLINE_BASELINE}_{{split}}")
        self.names = ["rel_l2_mean_field_{split}", *errors]
        self.norm = ErrorNorm(layout, statistics, device)
        self._rel_l2_norm = self.norm if task.norm else None  # None under score revision 1.
        self._mean_field, fluid_mean = statistics.mean_field.to(device), statistics.fluid_mean
        if fluid_mean is None:
            # An older checkpoint's mean field counts solids as 0, which suits only a vector.
            fluid_mean = statistics.mean_field.clone()
            for quantity in self.norm.quantities:
                if layout.masked and not quantity.is_vector:
                    fluid_mean[quantity.columns] = statistics.fields[quantity.name]["mean"]
        self._fluid_mean = fluid_mean.to(device)

    def __call__(self, truth: Tensor, fluid: Tensor) -> dict[str, Tensor]:
        rel_l2, _ = Comparison(self._mean_field, truth, fluid, self._rel_l2_norm).relative()
        errors = Comparison(self._fluid_mean, truth, fluid, self.norm).errors()
        return dict(zip(self.names, (rel_l2, *errors), strict=True))


def held_out_baselines(task: FlowTask, comm: Communicator) -> dict[str, float]:
    """The means over the splits in memory, so that a report can judge a run that is still going."""
    errors: dict[str, float] = {}
    baseline, finest = Baseline(task, torch.device("cpu")), task.model.layout.levels - 1
    for split, data in task.splits.items():
        if split != "train":
            meters = Meters(baseline.names if task.norm else baseline.names[:1])
            truth, fluid = data.held[f"targets{finest}"], data.held[f"fluid{finest}"]
            for index in comm.share(len(data)):
                meters.add(baseline(truth[index][None], fluid[index][None].float()))
            comm.sum_(meters.totals)
            errors |= meters.means(split)
    return errors
