"""A sweep as a list of ordinary requests, one for each condition."""

import re
from dataclasses import dataclass, replace

from hpc_train.problems.conditions.angles import SPEED
from hpc_train.problems.conditions.names import is_reynolds
from hpc_train.problems.conditions.table import ConditionTable, read_conditions
from hpc_train.problems.conditions.values import ANGLE, REYNOLDS, Condition, Sweep
from hpc_train.problems.predictor import Predictor, PredictRequest
from hpc_train.util.errors import InputError


@dataclass(frozen=True)
class Point:
    """One condition of a sweep."""

    request: PredictRequest
    columns: dict[str, float]  # What the sweep sets, by the names of the table's columns.
    label: str

    @property
    def text(self) -> str:
        return ", ".join(f"{name} {value:.10g}" for name, value in self.columns.items())


def plan_sweep(
    predictor: Predictor, request: PredictRequest, sweep: Sweep
) -> tuple[list[Point], ConditionTable]:
    """`request` holds what all conditions share."""
    table = ConditionTable()
    if sweep.table:
        terms = re.findall(r"[=/]\s*([^\W\d]\w*)", request.reference or "")
        table = read_conditions(sweep.table, [*predictor.inputs, *terms, SPEED])
        shared = {ANGLE: request.pose.angle, REYNOLDS: request.reynolds, **request.values}
        fixed = {_key(name): [value] for name, value in shared.items() if value is not None}
        lists = {_key(name): values for name, values in sweep.lists.items()}
        Sweep(fixed | lists, sweep.table).conditions(table.rows[:1])  # Refuses what is given twice.
    return [_point(predictor, request, own) for own in sweep.conditions(table.rows)], table


def _key(name: str) -> str:
    return REYNOLDS if is_reynolds(name) else name


def _point(predictor: Predictor, request: PredictRequest, condition: Condition) -> Point:
    values = dict(condition.values)
    angle = values.pop(ANGLE, request.pose.angle)
    reynolds = values.pop(REYNOLDS, request.reynolds)
    by_lower = {name.lower(): name for name in predictor.inputs}
    names = {
        # An input of that name may be in radians.
        ANGLE: "angle_degrees" if "angle" in predictor.inputs else "angle",
        REYNOLDS: next(filter(is_reynolds, predictor.inputs), "Re"),
    } | {n: n if n in predictor.inputs else by_lower.get(n.lower(), n) for n in values}
    columns = {names[name]: value for name, value in condition.values.items()}
    own = replace(
        request,
        values={**request.values, **values},
        reynolds=reynolds,
        pose=replace(request.pose, angle=angle),
        swept=tuple(name if name == ANGLE else names[name] for name in condition.values),
    )
    if angle is not None:
        columns = {names[ANGLE]: angle} | columns
    return Point(accepted(predictor, own), columns, condition.label)


def accepted(predictor: Predictor, request: PredictRequest) -> PredictRequest:
    """The request in the flags that the run takes: --reynolds is --set for an input named Re."""
    name = next(filter(is_reynolds, predictor.inputs), None)
    if name and request.reynolds is not None and "reynolds" not in predictor.predict_flags:
        if name in request.values:
            raise InputError(f"--reynolds and --set {name} say the same thing. Give one.")
        request = replace(request, values={**request.values, name: request.reynolds}, reynolds=None)
    if unknown := [flag for flag in request.flags() if flag not in predictor.predict_flags]:
        raise InputError(
            f"--{unknown[0]} does not apply to {predictor.weights[0].model_name}, whose inputs are "
            f"{', '.join(predictor.inputs)}. Leave it out."
        )
    return request
