"""The conditions that a shape is optimised for, and where it lies for the run at each."""

from dataclasses import dataclass, replace

from hpc_train.design.optimise.request import OptimiseRequest
from hpc_train.distributed.console import say
from hpc_train.geometry.canvas import Pose
from hpc_train.problems.conditions.names import is_angle, is_reynolds, may_state_angle
from hpc_train.problems.conditions.table import read_conditions
from hpc_train.problems.conditions.values import ANGLE, REYNOLDS, Condition
from hpc_train.problems.predictor import Placement, Predictor
from hpc_train.util.errors import InputError

MAX_CONDITIONS = 50
_WEIGHT = "weight"  # A column of the table.
_SOLVER_ANGLE = "alpha"  # The angle of attack in parameters.json.


@dataclass(frozen=True)
class DesignPoint:
    label: str
    weight: float  # Those of all points add up to 1.
    pose: Pose
    given: dict[str, float]  # The values, before any that follow from the angle.
    placement: Placement  # Of the starting shape.
    parameters: dict[str, float]  # For the solver's parameters.json.


def design_points(
    predictor: Predictor, request: OptimiseRequest, is_airfoil: bool
) -> list[DesignPoint]:
    rows: list[Condition] = []
    if request.sweep.table:
        table = read_conditions(request.sweep.table, [*predictor.inputs, _WEIGHT])
        if table.failures:
            raise InputError("\n".join(table.failures))
        rows = table.rows
        for note in table.notes:
            say(note)
    conditions = request.sweep.conditions(rows)
    if len(conditions) > MAX_CONDITIONS:
        raise InputError(
            f"There are {len(conditions)} conditions, and each step predicts all of them. Use at "
            f"most {MAX_CONDITIONS}."
        )
    weights = [own.values.get(_WEIGHT, 1.0) for own in conditions]
    if min(weights) < 0 or not sum(weights):
        raise InputError("No weight may be below 0, and at least one must be above it.")
    points = []
    for condition, weight in zip(conditions, weights, strict=True):
        values = {name: own for name, own in condition.values.items() if name != _WEIGHT}
        angle = values.pop(ANGLE, None)
        if REYNOLDS in values:
            name = next(filter(is_reynolds, predictor.inputs), "Re")
            if name in values:
                raise InputError(f"{name} is given twice. Give it once.")
            values[name] = values.pop(REYNOLDS)
        pose = replace(request.pose, angle=angle)
        placement = predictor.placement(request.shape, pose, values, request.reference)
        if stale := placement.shape_inputs:
            raise InputError(
                f"The run's input {stale[0]} describes the shape, and would be wrong for a new "
                "one. Train with --inputs that leave it out; the network sees the wall itself."
            )
        shown = values | ({} if angle is None else {"angle": angle})
        if angle is None and is_airfoil and not any(map(may_state_angle, placement.values)):
            shown["angle"] = 0  # The user should see that this is assumed.
        label = condition.label or ", ".join(f"{name} {own:g}" for name, own in shown.items())
        parameters = values | dict(placement.values)
        if angle is not None or not any(map(is_angle, parameters)):
            parameters.setdefault(_SOLVER_ANGLE, angle or 0.0)
        points.append(
            DesignPoint(
                label or "the condition of training",
                weight / sum(weights),
                pose,
                values,
                placement,
                parameters,
            )
        )
    return points
