"""The values of --set and --reynolds, checked against a flow model's inputs."""

import math

from hpc_train.datasets.layout import SDF
from hpc_train.geometry.domain import check_settings
from hpc_train.problems.conditions.angles import SPEED
from hpc_train.problems.conditions.names import is_angle, is_reynolds
from hpc_train.problems.predictor import PredictRequest
from hpc_train.problems.steady.training_range import TrainingRange
from hpc_train.util.errors import InputError, suggest


def given_parameters(
    training: TrainingRange, request: PredictRequest
) -> tuple[dict[str, float], float | None]:
    """The inputs' values by the run's own names, and the Reynolds number if one is given."""
    layout, fixed, reynolds = training.layout, training.reynolds, request.reynolds
    names = [name for name in layout.given if name != SDF]
    by_lower, found = {name.lower(): name for name in names}, {}
    for name, value in request.values.items():
        if is_reynolds(name) and reynolds is not None:
            raise InputError(f"--reynolds and --set {name} say the same thing. Give one.")
        if is_reynolds(name):
            reynolds = value
        elif own := name if name in names else by_lower.get(name.lower()):
            found[own] = value
        elif name == SPEED and training.angles.takes_speed:
            found[name] = value
        else:
            hint = " To turn an outline, give --angle." if is_angle(name) else ""
            has = f"its parameters are {', '.join(names)}" if names else "it has no parameters"
            raise InputError(
                f"--set: the run has no input {name}; {has}.{suggest(name, names) or hint}"
            )
    if reynolds is None:
        return found, None
    if reynolds <= 0:
        raise InputError(f"The Reynolds number must be above 0, and is {reynolds:g}.")
    if request.refine:
        try:
            check_settings(layout.grid[0], reynolds, layout.dim)
        except ValueError as error:
            raise InputError(f"--refine: {error}") from None
    inputs = list(filter(is_reynolds, names))
    if not (inputs or request.refine or (fixed and math.isclose(fixed, reynolds))):
        cause = f"was trained at Re {fixed:g} alone" if fixed else "has no such input"
        other = ", or add --refine for the solver's answer" if fixed else ""
        raise InputError(f"--reynolds {reynolds:g}: the run {cause}. Leave it out{other}.")
    return found | dict.fromkeys(inputs, reynolds), reynolds
