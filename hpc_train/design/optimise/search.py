"""One search on a surrogate, with SciPy's sequential quadratic programming (SLSQP)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize, nnls
from torch import Tensor

from hpc_train.design.optimise.goal import Goal, Values
from hpc_train.design.optimise.measures import Measures
from hpc_train.design.optimise.region import Region
from hpc_train.design.optimise.surrogate import UNFAMILIARITY, ShapeSurrogate
from hpc_train.geometry.grids import Array
from hpc_train.runfiles.optimisation import FEASIBLE, Numbers, Stop

LARGEST_STEP = 30.0  # In design variables. It moves a shape by about half its size.
_ACTIVE = 0.02  # A limit that is nearer than this has stopped the search.
_PRECISION = 3e-4  # Of the objective's change in a step of 1.
_STALL = 5  # Iterations without a gain, after which the search begins anew from its best point.


@dataclass(frozen=True)
class Point:
    variables: Array
    cost: float
    equal: Array  # These must be 0,
    above: Array  # and these at least 0. The limits of `Search` come last.
    row: Numbers  # For the history.
    is_valid: bool

    @property
    def violation(self) -> float:
        worst = np.concatenate([np.abs(self.equal), -self.above, [0]]).max()
        return float(worst) if self.is_valid and np.isfinite(worst + self.cost) else np.inf

    def beats(self, other: "Point", margin: float = 0.0) -> bool:
        if other.violation > FEASIBLE:
            return self.violation < other.violation * (1 - 100 * margin)
        return self.violation <= FEASIBLE and self.cost < other.cost - margin


@dataclass
class Found:
    variables: Array  # Of the region.
    stop: Stop
    limits: list[str]  # Which of "blends", "trust", "step" and "fold" it has reached.
    history: list[Numbers] = field(default_factory=list)


@dataclass
class Search:
    """It stays within `radius` of `origin`, and below `trusted`, an unfamiliarity per condition."""

    surrogate: ShapeSurrogate
    goal: Goal
    measures: Measures
    region: Region
    origin: Array
    radius: float
    trusted: Array
    _unit: float = 1.0
    _points: dict[bytes, Point] = field(default_factory=dict)
    _slopes: tuple[bytes, Sequence[Array]] = (b"", ())

    def run(self, max_iterations: int, on_iteration: Callable[[int, Numbers], None]) -> Found:
        # SLSQP's first step is as long as the gradient, which this makes 1 or the radius.
        region = self.region
        slope = self._slopes_at(region.first)[0]
        self._unit = (float(np.linalg.norm(slope)) or 1.0) / min(1.0, self.radius)
        slope /= self._unit  # In the cache.
        best = previous = self._point(region.first)
        history, stalled = [best.row], 0

        def note(variables: Array) -> None:
            nonlocal best, previous, stalled
            point = self._point(variables)
            # On its way, SLSQP may break the constraints a little for many iterations.
            is_moving = best.violation <= FEASIBLE and abs(point.cost - previous.cost) > _PRECISION
            stalled = 0 if is_moving or point.beats(best, _PRECISION) else stalled + 1
            best, previous = point if point.beats(best) else best, point
            history.append(point.row)
            on_iteration(len(history) - 1, point.row)
            if stalled >= _STALL:
                raise StopIteration

        has_converged = False
        while not has_converged and (left := max_iterations + 1 - len(history)) > 0:
            before, count, stalled = best, len(history), 0
            try:
                result = self._minimize(best.variables, left, note)
                last = self._point(result.x)
                best = last if last.beats(best) else best
                has_converged = result.success and last.violation <= FEASIBLE
            except StopIteration:  # Only SciPy from 1.17 on catches it.
                pass
            # Rounding can keep SLSQP from passing its own test. A new start then gains nothing.
            is_cut_short = len(history) > max_iterations
            has_converged |= not is_cut_short and not best.beats(before, 10 * _PRECISION)
            if len(history) == count:
                history.append(best.row)
        if not np.isclose(history[-1]["objective"], best.row["objective"], 1e-9, 0):
            history.append(best.row)
        # It is stuck if it came to rest at a far better point that is not quite allowed.
        has_converged &= previous.violation > 0.05 or previous.cost > best.cost - 100 * _PRECISION
        return self._ending(best, has_converged, history)

    def _minimize(self, first: Array, iterations: int, note: Callable[[Array], None]) -> Any:
        matrix, shares = self.region.matrix, self.region.shares
        constraints: list[dict[str, Any]] = [
            {
                "type": kind,
                "fun": lambda variables, name=name: getattr(self._point(variables), name),
                "jac": lambda variables, place=place: self._slopes_at(variables)[place] @ matrix,
            }
            for kind, name, place in (("eq", "equal", 1), ("ineq", "above", 2))
            if len(getattr(self._point(first), name))
        ]
        if shares:
            ones = 1.0 * (np.arange(len(first)) < shares)
            total = {"fun": lambda variables: ones @ (variables - first), "jac": lambda _: ones}
            constraints.append({"type": "eq", **total})
        reach = LARGEST_STEP + np.abs(self.origin).max()
        return minimize(
            lambda variables: self._point(variables).cost,
            first,
            jac=lambda variables: self._slopes_at(variables)[0][0] @ matrix,
            method="SLSQP",
            bounds=[(0, None)] * shares + [(-reach, reach)] * (len(first) - shares),
            constraints=constraints,
            options={"maxiter": iterations, "ftol": _PRECISION},
            callback=note,
        )

    def _could_go_on(self, point: Point) -> bool:
        """Whether the cost still falls in a direction that no constraint forbids."""
        cost, equal, above = self._slopes_at(point.variables)
        walls = np.vstack([equal, -equal, above[point.above < _ACTIVE], 0 * cost])
        return bool(nnls(walls.T, cost[0])[1] > _ACTIVE * min(1.0, self.radius))

    def _ending(self, best: Point, has_converged: bool, history: list[Numbers]) -> Found:
        *trust, step, fold = best.above[-len(self.trusted) - 2 :]
        slack = {"trust": min(trust), "step": step, "fold": np.inf if self.region.shares else fold}
        limits = [name for name, own in slack.items() if own < _ACTIVE]
        if self.region.shares and (best.violation > FEASIBLE or self._could_go_on(best)):
            limits.insert(0, "blends")
        stop: Stop = (
            "trust" if {"trust", "blends"} & set(limits) else "step" if limits else "converged"
        )
        if best.violation > FEASIBLE:
            stop = "infeasible"
        elif not has_converged:
            stop = "unconverged"
        return Found(best.variables, stop, limits, history)

    def _terms(self, design: Tensor, values: Values) -> list[Tensor]:
        """The cost, what must be 0, and what must be at least 0."""
        goal = self.goal
        excesses = list(zip(goal.constraints, goal.excesses(values), strict=True))
        step = (design - torch.from_numpy(self.origin)).square().sum() / self.radius**2
        limits = [
            (1 - (values[UNFAMILIARITY] / torch.from_numpy(self.trusted)).square()) / 2,
            ((1 - step) / 2)[None],
            self.surrogate.deformation.fold_margin(design)[None],
        ]
        return [
            -goal.sign * goal.value(values)[None] / self._unit,
            torch.cat([design[:0], *(own for constraint, own in excesses if not constraint.sign)]),
            torch.cat([*(own for constraint, own in excesses if constraint.sign), *limits]),
        ]

    def _point(self, variables: Array) -> Point:
        if known := self._points.get(key := variables.tobytes()):
            return known
        goal, deformation = self.goal, self.surrogate.deformation
        design = torch.tensor(self.region.design(variables))
        nodes, loads = deformation(design), self.surrogate.loads(design.numpy())
        values = self.measures(nodes, goal.measures)
        for name in (*goal.loads, UNFAMILIARITY):
            values[name] = torch.tensor([own[name] for own in loads], dtype=torch.float64)
        cost, equal, above = (own.numpy() for own in self._terms(design, values))
        row = {"objective": float(goal.value(values))}
        row |= {name: float((goal.weights * values[name]).sum()) for name in values}
        row[UNFAMILIARITY] = float(values[UNFAMILIARITY].max())
        is_valid = not deformation.crosses_itself(nodes.numpy())
        point = self._points[key] = Point(variables.copy(), cost[0], equal, above, row, is_valid)
        row["violation"] = min(point.violation, 1e30)
        return point

    def _slopes_at(self, variables: Array) -> Sequence[Array]:
        """Of `_terms`, on (term, design variable)."""
        if self._slopes[0] != variables.tobytes():
            design, goal = (
                torch.tensor(self.region.design(variables), requires_grad=True),
                self.goal,
            )
            values = self.surrogate.linearised(design, {*goal.loads, UNFAMILIARITY})
            values |= self.measures(self.surrogate.deformation(design), goal.measures)
            found = [jacobian(own, design) for own in self._terms(design, values)]
            self._slopes = (variables.tobytes(), found)
        return self._slopes[1]


def jacobian(terms: Tensor, variables: Tensor) -> Array:
    """On (term, variable). Where a term has no slope, as at the root of 0, it is 0."""
    terms = terms + 0 * variables.sum()  # A constant term would have no gradient at all.
    rows = [torch.autograd.grad(own, variables, retain_graph=True)[0].numpy() for own in terms]
    return np.nan_to_num(np.reshape(rows, (len(terms), len(variables))), posinf=0, neginf=0)
