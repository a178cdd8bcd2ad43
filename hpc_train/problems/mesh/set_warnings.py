"""Signs, in the summaries of a set's shots, that a run would not learn what its user expects."""

from collections.abc import Iterator

import numpy as np

from hpc_train.problems.mesh.mesh_set import MeshSet
from hpc_train.problems.mesh.scaling import ParameterScaling, differ
from hpc_train.util.errors import InputError


def set_warnings(data: MeshSet, scaling: ParameterScaling) -> Iterator[str]:
    """`scaling` has the ranges of the parameters in training."""
    summaries = {shot: data.summaries[shot] for shot in data.shots}
    if shots := [shot for shot, own in summaries.items() if own.has_reversed_shear]:
        yield (
            f"Warning: in {len(shots)} shots, such as {shots[0]}, the shear points against the "
            "flow next to the wall. Unless that wall moves, its sign is wrong, and so are the "
            "forces. It must be the stress on the wall, which is minus OpenFOAM's wallShearStress."
        )
    for n, name in enumerate(data.layout.inputs.scalars):
        shots = [s for s, own in summaries.items() if differ(own.parameters[n], scaling.low[n])]
        if shots and n not in scaling.varied:
            yield (
                f"Warning: {name} is {scaling.low[n]:g} in all training shots, so the model "
                f"ignores it. It differs in {len(shots)} other shots, such as {shots[0]}."
            )


def unread_parameters(data: MeshSet) -> Iterator[str]:
    """Where nobody has named the inputs: the numbers in the shots that are not among them."""
    stated = (name for shot in data.shots for name in data.summaries[shot].stated)
    if data.options.inputs is None and (names := list(dict.fromkeys(stated))):
        yield (
            f"These numbers are no inputs: {', '.join(names)}. Each has the name of a result, or "
            "is missing from the first shot. --inputs names the inputs."
        )


def refuse_loads_as_inputs(data: MeshSet) -> None:
    """A parameter under any name is a result if it repeats a load."""
    summaries = [data.summaries[shot] for shot in data.shots]
    for n, name in enumerate(data.layout.inputs.scalars if data.options.inputs is None else ()):
        values = np.array([own.parameters[n] for own in summaries])
        for load in summaries[0].loads if len(set(values)) > 2 else ():
            integrals = np.array([own.loads.get(load, np.nan) for own in summaries])
            if np.abs(integrals - values).max() < 0.02 * np.ptp(values):
                raise InputError(
                    f"{data.options.data_dir}: {name} equals {load} in every shot, so the model "
                    "would be given its answer. Name the inputs with --inputs."
                )
