"""The error estimate and the intervals of a prediction on a mesh."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from torch import Tensor

from hpc_train.problems.mesh.model import MeshModel
from hpc_train.problems.mesh.tensor_shot import TensorShot
from hpc_train.problems.mesh.traits import miss_scales, traits_of
from hpc_train.problems.trust.estimate import Estimate, Trust
from hpc_train.runfiles.calibration import ESTIMATED_ERROR

# Where the solved cases had no reference values, a coefficient misses as much as these loads do.
_LOADS_OF = {"Cd": "force_", "Cl": "force_", "Cm": "moment_"}


def estimate_case(
    trust: Trust, members: Sequence[MeshModel], shot: TensorShot, predicted: Mapping[str, Tensor]
) -> tuple[Estimate, dict[str, Tensor]]:
    """Also `estimated_error` and the intervals' ends by name, if the run has an estimate."""
    estimate = trust.estimate(*(traits_of(model, shot) for model in members))
    if trust.note:
        return estimate, {}
    scales, widths = miss_scales(members[0].encoding, shot, predicted), dict(estimate.half_widths)
    for name in scales.keys() - widths.keys():
        stem = _LOADS_OF.get(name.partition("_")[0], name)
        if alike := [own for other, own in widths.items() if other.startswith(stem)]:
            widths[name] = max(alike)
    known = {name: own for name, own in scales.items() if name in widths}
    found = replace(estimate, half_widths=widths).intervals(predicted, known)
    # A variable of the user's own keeps its name.
    found = {ESTIMATED_ERROR: estimate.error} | found
    return estimate, {name: own for name, own in found.items() if name not in predicted}
