"""What is to be reached: an objective and constraints, at weighted conditions."""

import math
from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor

from hpc_train.design.optimise.expressions import (
    START,
    Constraint,
    Expression,
    parse_constraints,
)
from hpc_train.design.optimise.measures import Measures
from hpc_train.design.optimise.request import OptimiseRequest
from hpc_train.runfiles.optimisation import Numbers, Outcome
from hpc_train.util.errors import InputError

Values = Mapping[str, Tensor]  # A load has one value for each condition, and a measure only one.


class Goal:
    """The objective is a weighted mean over the conditions. A constraint holds at each of them."""

    def __init__(self, request: OptimiseRequest, measures: Measures) -> None:
        self.sign, self._flag = request.sign, "--maximise" if request.sign > 0 else "--minimise"
        self.objective = Expression(request.objective, self._flag)
        self.constraints = [own for text in request.constraints for own in parse_constraints(text)]
        named = self.objective.names.union(*(own.names for own in self.constraints))
        content = measures.content
        if content not in named and not {"area", "volume"} & set(request.free):
            self.constraints += parse_constraints(f"{content}=100%")
            named.add(content)
        self._measures = measures
        self.measures = sorted(name for name in named if name.partition("(")[0] in measures.names)
        self.loads = sorted(named - set(self.measures))
        self.weights = torch.ones(1, dtype=torch.float64)
        self.start: Values = {}  # What `start` and % refer to.
        self.scales = [1.0] * len(self.constraints)  # A constraint's slack is a share of this.

    def require_known(self, loads: Collection[str]) -> None:
        known = [*loads, *self._measures.names]
        self.objective.require_known(known)
        for own in self.constraints:
            own.quantity.require_known(known)
            own.bound.require_known([*known, START])
        if not self.objective.names:
            raise InputError(f"{self._flag} {self.objective.text} names no quantity, such as Cd.")

    def is_geometric(self, constraint: Constraint) -> bool:
        return constraint.names <= set(self.measures)

    def value(self, values: Values) -> Tensor:
        return (self.weights * self.objective(values, self.weights)).sum()

    def sides(self, constraint: Constraint, values: Values) -> tuple[Tensor, Tensor]:
        """The quantity and its bound, for each condition if they depend on that."""
        at_start = constraint.quantity(self.start, self.weights)
        quantity, bound = torch.broadcast_tensors(
            constraint.quantity(values, self.weights),
            constraint.bound({**values, START: at_start}, self.weights),
        )
        return quantity.reshape(-1), bound.reshape(-1)

    def excesses(self, values: Values) -> list[Tensor]:
        """For each constraint: a share that must be at least 0, or for an equation exactly 0."""
        found = []
        for constraint, scale in zip(self.constraints, self.scales, strict=True):
            quantity, bound = self.sides(constraint, values)
            found.append((constraint.sign or 1) * (quantity - bound) / scale)
        return found

    def values_of(self, loads: Sequence[Numbers], measures: Numbers) -> Values:
        lists = {name: [own[name] for own in loads] for name in self.loads} | measures
        return {name: torch.tensor(own, dtype=torch.float64) for name, own in lists.items()}

    def outcome(self, loads: Sequence[Numbers], measures: Numbers) -> Outcome:
        values = self.values_of(loads, measures)
        found = Outcome(list(loads), float(self.value(values)), [], [], [])
        for constraint, excess in zip(self.constraints, self.excesses(values), strict=True):
            slack = excess if constraint.sign else -excess.abs()
            quantity, bound = self.sides(constraint, values)
            found.constraints.append(float(quantity[worst := slack.argmin()]))
            found.bounds.append(float(bound[worst]))
            found.slack.append(float(slack[worst]))
        if self.loads and all(f"{name}_low" in loads[0] for name in self.loads):
            found.doubt = math.hypot(*(self._doubt(name, loads, values) for name in self.loads))
        return found

    def _doubt(self, name: str, loads: Sequence[Numbers], values: Values) -> float:
        """How far the objective moves over the interval of one load, to either side."""
        ends = (
            values[name].new_tensor([own[name + e] for own in loads]) for e in ("_low", "_high")
        )
        low, high = (self.objective({**values, name: end}, self.weights) for end in ends)
        return float((self.weights * (high - low).abs()).sum() / 2)

    def error(self, predicted: Values, solved: Values) -> float:
        """Of the objective at the worst condition, since errors at several could cancel.

        An objective that has come near 0, such as abs(Cm), is compared with a part of its start.
        """
        own, true, start = (
            self.objective(v, self.weights) for v in (predicted, solved, self.start)
        )
        size = max((self.weights * true.abs()).sum(), 0.1 * (self.weights * start.abs()).sum())
        return float((own - true).abs().max() / size.clamp(min=1e-300))
