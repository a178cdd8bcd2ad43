"""The errors of the mean training field, which a model must beat."""

import torch
from torch import Tensor

from hpc_train.datasets.layout import Layout
from hpc_train.datasets.statistics import Statistics
from hpc_train.problems.steady.scores import Comparison, Yardstick
from hpc_train.runfiles.names import HEADLINE_BASELINE, error_names
from hpc_train.util.quantities import quantities

BASELINE = "rel_l2_mean_field_{split}"


class Baseline:
    def __init__(
        self, layout: Layout, statistics: Statistics, device: torch.device, *, as_released: bool
    ) -> None:
        """`as_released` leaves `rel_l2` as score revision 1 has it, to the last bit."""
        self._as_released = as_released
        self.names = [BASELINE, *error_names(layout.targets, f"{HEADLINE_BASELINE}_{{split}}")]
        self._yardstick = Yardstick(layout, statistics, device)
        self._for_rel_l2 = statistics.mean_field.to(device)
        self._for_rel_error = _fluid_mean(layout, statistics).to(device)

    def __call__(self, truth: Tensor, fluid: Tensor) -> dict[str, Tensor]:
        yardstick = None if self._as_released else self._yardstick
        rel_l2, _ = Comparison(self._for_rel_l2, truth, fluid, yardstick).relative()
        errors = Comparison(self._for_rel_error, truth, fluid, self._yardstick).errors()
        return dict(zip(self.names, (rel_l2, *errors), strict=True))


def _fluid_mean(layout: Layout, statistics: Statistics) -> Tensor:
    """An older checkpoint's mean field counts solids as 0, which suits a vector alone. A scalar
    gets its mean over all fluid cells."""
    if statistics.fluid_mean is not None:
        return statistics.fluid_mean
    field = statistics.mean_field.clone()
    for quantity in quantities(layout.targets):
        if layout.masked and not quantity.is_vector:
            field[quantity.columns] = statistics.fields[quantity.name]["mean"]
    return field
