"""One case of `predict` for a flow: it is predicted, judged, scored and perhaps refined."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from weakref import ReferenceType, ref

import numpy as np

from hpc_train.datasets.layout import SDF
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array, Fields
from hpc_train.geometry.shapes import SampledGeometry
from hpc_train.problems.conditions.names import is_reynolds
from hpc_train.problems.fields import velocity_columns
from hpc_train.problems.predictor import Predictor, Weights
from hpc_train.problems.steady.other_grid import OtherGrid
from hpc_train.problems.steady.predict.cases import Case
from hpc_train.problems.steady.predict.refinement import refine
from hpc_train.problems.steady.predict.writers import Answer
from hpc_train.problems.steady.training_range import TrainingRange
from hpc_train.problems.steady.trust.judging import Judgement
from hpc_train.problems.steady.trust.residuals import continuity_residual
from hpc_train.problems.steady.trust.signals import CONTINUITY
from hpc_train.problems.steady.trust.traits import fluid_of
from hpc_train.runfiles.headline import rel_l2_errors
from hpc_train.runfiles.history import load_results
from hpc_train.solvers import lbm
from hpc_train.util.errors import InputError
from hpc_train.util.quantities import relative_errors

_SUSPECT = 2.0  # A residual over this many times the validation error gets a warning.
# The residual bounds the velocity's error. An older run has only the error of all its targets.
VELOCITY_ERROR, OVERALL_ERROR = "rel_error_validation_velocity", "rel_l2_validation"
KEPT_SCORES = ("rel_error_validation", OVERALL_ERROR)
SOLVED = ("solver_steps", "solver_residual", "drag_coefficient", "lift_coefficient")
Judge = Callable[[Mapping[str, Array]], tuple[dict[str, Array], Judgement]]


class Answers:
    """`reynolds` is the number that the user gave, if any. `other` is the answers' grid, unless
    that is the run's."""

    def __init__(
        self,
        predictor: Predictor,
        judged: Judge,
        training: TrainingRange,
        reynolds: float | None,
        refines: bool,
        other: OtherGrid | None = None,
    ) -> None:
        self._judged, self._training, self._reynolds = judged, training, reynolds
        self._layout, self._frame, self._refines = training.layout, training.frame, refines
        self._other = other
        layout, ensemble = training.layout, predictor.ensemble
        self._scales = ensemble.scales if ensemble else None
        self.validation = (
            ensemble.scores
            if ensemble
            else _validation_errors(predictor.weights[0], ref(predictor))
        )
        columns = velocity_columns(layout.fields, layout.dim) or ()
        self.velocity = [layout.targets[column] for column in columns]
        self._typical = training.statistics.typical(layout.targets)
        self.kept_inputs = [name for name in layout.given if name.isidentifier()]
        self.unsolved: list[str] = []  # The cases for which the solver found no flow.

    def __call__(self, case: Case) -> Answer:
        targets, (found, judged) = self._layout.targets, self._judged(case.given)
        on_run_grid, given, grid = (
            found,
            case.on_other_grid or case.given,
            (self._other or self._layout).grid,
        )
        if self._other:
            found = self._other.carried(found, case.given.get(SDF), given.get(SDF))
        named = {f"{name}_hat" if name in targets else name: f for name, f in found.items()}
        fields = {name: own for name, own in named.items() if own.ndim}
        answer = Answer(case.name, fields | {name: given[name] for name in self.kept_inputs})
        answer.numbers |= {name: float(own) for name, own in named.items() if not own.ndim}
        # To be scored with the fields, a target of one number fills the grid.
        found = {name: np.broadcast_to(own, grid) for name, own in found.items()}
        predicted, numbers = {name: found[name] for name in targets}, self._layout.numbers
        fluid = given[SDF] > 0 if SDF in given else np.ones(grid, bool)
        trained_at = self._training.reynolds
        reynolds = self._reynolds or case.reynolds or trained_at

        answer.warnings += [*case.warnings, *judged.warnings]
        answer.numbers |= judged.numbers
        if trained_at and not math.isclose(reynolds or 0, trained_at):
            answer.warnings.append(f"Re is {reynolds:g}, and in training {trained_at:g}.")
        answer.numbers["outside_training"] = float(bool(answer.warnings))
        if not all(np.isfinite(field).all() for field in predicted.values()):
            answer.warnings.append("The prediction is NaN or infinite in places.")
        if self.velocity:
            if CONTINUITY in judged.estimate.signals and not self._scales:
                answer.numbers[CONTINUITY] = judged.estimate.signals[CONTINUITY]
            self._check_continuity(answer, on_run_grid, case, fluid)
        mean = np.array([predicted[name] for name in targets], float)
        if self._scales:
            spreads = [found[f"{name}_std"] / self._scales[name] for name in targets]
            shifted = mean + np.array(spreads)
            errors = relative_errors(targets, shifted, mean, fluid, self._typical, numbers)
            answer.numbers["spread"] = errors["rel_error"]

        truth = case.truth
        if self._refines:
            truth = self._solve(case, answer, predicted, reynolds)
        if truth:
            answer.fields |= {name: own for name, own in truth.items() if name not in numbers}
            answer.numbers |= {name: float(truth[name][fluid][0]) for name in numbers}
            true = np.array([truth[name] for name in targets], float)
            answer.numbers |= relative_errors(targets, mean, true, fluid, self._typical, numbers)
            answer.numbers |= rel_l2_errors(targets, mean * fluid, true * fluid)
        return answer

    def _check_continuity(
        self, answer: Answer, predicted: Fields, case: Case, fluid: Array
    ) -> None:
        """`predicted` is on the run's grid, and `fluid` and any truth on the answer's."""

        def residual(flow: Fields, fluid: Array, frame: Frame) -> float:
            velocity = np.stack([flow[name] for name in self.velocity])
            return continuity_residual(velocity, fluid, frame.spacing, self._layout.periodic)

        answer.numbers[CONTINUITY] = own = answer.numbers.get(CONTINUITY) or residual(
            predicted, fluid_of(self._training, case.given), self._frame
        )
        truth, frame = case.truth, self._other.frame if self._other else self._frame
        usual = self.validation.get(VELOCITY_ERROR, self.validation.get(OVERALL_ERROR))
        limit = _SUSPECT * (usual or math.inf)
        if own > limit and not (truth and own < _SUSPECT * residual(truth, fluid, frame)):
            answer.warnings.append(
                f"If the flow is incompressible, the velocity is at least {own:.1%} wrong, where "
                f"the validation error is {usual:.1%}."
            )

    def _solve(
        self, case: Case, answer: Answer, predicted: Fields, reynolds: float | None
    ) -> dict[str, Array] | None:
        inputs = (float(field.max()) for name, field in case.given.items() if is_reynolds(name))
        number = next(inputs, reynolds)
        assert number is not None
        try:
            geometry = case.geometry or SampledGeometry((case.on_other_grid or case.given)[SDF])
            flow, was_used = refine(geometry, predicted, number)
        except (lbm.NoSteadyFlow, ValueError) as error:
            self.unsolved.append(f"{case.name}: {error}")
            return None
        if not was_used:
            answer.warnings.append("The prediction was no usable start, so the solver began anew.")
        try:
            lbm.check_wake(geometry, number)
        except lbm.NoSteadyFlow:
            answer.warnings.append("With the outlet far away, this flow would shed vortices.")
        solved = (flow.steps, flow.residual, flow.drag, flow.lift)
        answer.numbers |= zip(SOLVED, solved, strict=True)
        return flow.fields


@lru_cache(maxsize=1)  # A sweep asks at each condition.
def _validation_errors(weights: Weights, predictor: ReferenceType[Predictor]) -> dict[str, float]:
    """Of the epoch whose weights are used, if the run's result files are still there.

    They are kept for one `predictor` alone, since a run may be made anew in the same folder.
    """
    with suppress(InputError, KeyError):
        history = load_results(weights.run).sel(epochs=weights.epoch)
        names = (name for name in (*KEPT_SCORES, VELOCITY_ERROR) if name in history)
        errors = {name: float(history[name].max()) for name in names}
        return {name: error for name, error in errors.items() if math.isfinite(error)}
    return {}
