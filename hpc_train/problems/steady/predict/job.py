"""`predict` for a flow: each case is predicted, checked, perhaps refined, and written."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from hpc_train.datasets.layout import SDF
from hpc_train.distributed.console import progress, say
from hpc_train.generation.shot_plan import listed
from hpc_train.geometry.grids import Array, Fields
from hpc_train.geometry.shapes import SampledGeometry
from hpc_train.problems.conditions.names import is_reynolds
from hpc_train.problems.conditions.rows import Row, write_table
from hpc_train.problems.fields import velocity_columns
from hpc_train.problems.predictor import Predictor, PredictRequest, Weights
from hpc_train.problems.steady.predict.cases import Case, Cases
from hpc_train.problems.steady.predict.parameters import given_parameters
from hpc_train.problems.steady.predict.refinement import (
    check_refinable,
    continuity_residual,
    refine,
)
from hpc_train.problems.steady.predict.training_range import TrainingRange
from hpc_train.problems.steady.predict.writers import (
    NETCDF,
    TABLE,
    Answer,
    check_suffix,
    output_paths,
    summary_of,
    write_case,
)
from hpc_train.problems.steady.scoring import flow_schema, layout_errors
from hpc_train.runfiles.headline import rel_l2_errors
from hpc_train.runfiles.history import load_results
from hpc_train.runfiles.prediction_writer import Schema, prediction_file
from hpc_train.solvers import lbm
from hpc_train.util.errors import InputError
from hpc_train.util.netcdf import Attribute
from hpc_train.util.quantities import relative_errors

_LISTED = 10  # Cases that get a line of their own.
_SUSPECT = 2.0  # A residual over this many times the validation error gets a warning.
# The residual bounds the velocity's error. An older run has only the error of all its targets.
_VELOCITY_ERROR, _OVERALL_ERROR = "rel_error_validation_velocity", "rel_l2_validation"
_KEPT_SCORES = ("rel_error_validation", _OVERALL_ERROR)
_SOLVED = ("solver_steps", "solver_residual", "drag_coefficient", "lift_coefficient")


class FlowJob:
    def __init__(
        self, predictor: Predictor, training: TrainingRange, request: PredictRequest
    ) -> None:
        layout, frame = training.layout, training.frame
        check_suffix(request.out, layout, request.refine)
        if request.refine:
            check_refinable(layout, frame)
        if layout.dim == 2 and (request.pose.span or len(request.pose.position or ()) > 2):
            raise InputError("The run is 2-D, so it takes no --span, and --position is X,Y.")
        self._predictor, self._training, self._request = predictor, training, request
        self._layout, self._frame = layout, frame
        values, self._reynolds = given_parameters(training, request)
        ensemble = predictor.ensemble
        self._scales = ensemble.scales if ensemble else None
        self._validation = ensemble.scores if ensemble else _validation_errors(predictor.weights[0])
        columns = velocity_columns(layout.fields, layout.dim) or ()
        self._velocity = [layout.targets[column] for column in columns]
        self._typical = training.statistics.typical(layout.targets)
        self._kept_inputs = [name for name in layout.given if name.isidentifier()]
        self._cases = Cases(request.source, training, values, request.pose, request.swept)
        is_input = any(map(is_reynolds, layout.given))
        if request.refine and not (self._reynolds or is_input or training.reynolds):
            self._cases.require_reynolds()
        self.sources, self.outputs = self._cases.paths, output_paths(request.out, self._cases.names)
        self.names, self.scalar_targets = self._cases.names, layout.numbers
        self._unsolved: list[str] = []

    def rows(self, names: Collection[str], kept: dict[Any, Any]) -> Iterator[Row]:
        yield from (Row("", failure=text) for text in self._cases.refusals)
        for case in self._cases.named(set(names)):
            yield replace(self._row(case, self._answer(case)), notes=self._cases.notes)
        yield from (Row("", failure=text) for text in self._unsolved)

    def _row(self, case: Case, answer: Answer) -> Row:
        """In a table a prediction has the target's own name, as on meshes."""
        layout, numbers = self._layout, dict(answer.numbers)
        parameters = self._training.parameters
        inputs = {n: float(str(case.given[n].flat[0])) for n in parameters}  # In its own digits.
        true = {f"{name}_true": numbers.pop(name) for name in layout.numbers if name in numbers}
        predicted = {name: numbers.pop(f"{name}_hat") for name in layout.numbers}
        return Row(case.name, inputs, predicted | numbers | true, answer.warnings)

    def run(self, attributes: Mapping[str, Attribute]) -> list[str]:
        cases, request, attributes = self._cases, self._request, dict(attributes)
        reference = "solver" if request.refine else "truth"
        if has_reference := request.refine or cases.has_truth:
            attributes["reference"] = reference
        attributes |= {n: self._validation[n] for n in _KEPT_SCORES if n in self._validation}
        if cases.notes:
            say(cases.notes[0] if len(cases.notes) == 1 else f"Notes:{listed(cases.notes)}")
        if pose := cases.airfoil_pose:
            at = ", ".join(f"{round(along, 9) + 0:.4g}" for along in pose.position or ())
            say(f"Airfoil: angle {pose.angle:g} degrees, chord {pose.chord:.4g}, middle at ({at}).")
        schema, numbers, warnings, table = self._schema(has_reference), [], [], []
        with ExitStack() as stack:
            show, file = stack.enter_context(progress("Predicting")), None
            if request.out.suffix.lower() in NETCDF:
                opened = prediction_file(request.out, len(cases.names), schema, attributes)
                file = stack.enter_context(opened)
            for row, case in enumerate(cases):
                answer = self._answer(case)
                if file:
                    file.append_sample(case.name, answer.fields | answer.numbers)
                elif request.out.suffix.lower() in TABLE:
                    table.append(self._row(case, answer).cells())
                else:
                    write_case(self.outputs[row], answer, self._layout, self._frame, reference)
                numbers.append(answer.numbers)
                warnings += [f"{case.name}: {text}" for text in answer.warnings]
                if len(cases.names) <= _LISTED:
                    say(summary_of(answer))
                show((row + 1) / len(cases.names), "")
        if table:
            write_table(request.out, table)
        _say_summary(numbers, warnings, self._validation)
        faults = []
        if refusals := cases.refusals:
            faults.append(
                f"Predicted {len(cases.names)}, and left out {len(refusals)}:"
                f"{listed(refusals, len(refusals))}"
            )
        if self._unsolved:
            faults.append(
                f"The solver found no flow for these, which have their prediction alone:"
                f"{listed(self._unsolved)}"
            )
        return faults

    def _schema(self, has_reference: bool) -> Schema:
        targets, kinds, scores, others = self._layout.targets, ["_hat"], [], self._kept_inputs
        if has_reference:
            kinds.insert(0, "")
            scores += ["rel_l2", *(f"rel_l2_{name}" for name in targets)]
            scores += layout_errors(self._layout)
        if self._scales:
            kinds.append("_std")
            scores.append("spread")
        if self._velocity:
            scores.append("continuity_residual")
        scores.append("outside_training")
        if self._request.refine:
            scores += _SOLVED
            others = ["p", *others]
        return flow_schema(self._layout, self._frame, kinds, scores, others)

    def _answer(self, case: Case) -> Answer:
        targets, found = self._layout.targets, self._predictor(case.given)
        named = {f"{name}_hat" if name in targets else name: f for name, f in found.items()}
        fields = {name: own for name, own in named.items() if own.ndim}
        answer = Answer(case.name, fields | {name: case.given[name] for name in self._kept_inputs})
        answer.numbers |= {name: float(own) for name, own in named.items() if not own.ndim}
        # To be scored with the fields, a target of one number fills the grid.
        found = {name: np.broadcast_to(own, self._layout.grid) for name, own in found.items()}
        predicted, numbers = {name: found[name] for name in targets}, self._layout.numbers
        fluid = case.given[SDF] > 0 if SDF in case.given else np.ones(self._layout.grid, bool)
        trained_at = self._training.reynolds
        reynolds = self._reynolds or case.reynolds or trained_at

        answer.warnings += [*case.warnings, *self._training.warnings(case.given)]
        if trained_at and not math.isclose(reynolds or 0, trained_at):
            answer.warnings.append(f"Re is {reynolds:g}, and in training {trained_at:g}.")
        answer.numbers["outside_training"] = float(bool(answer.warnings))
        if not all(np.isfinite(field).all() for field in predicted.values()):
            answer.warnings.append("The prediction is NaN or infinite in places.")
        if self._velocity:
            self._check_continuity(answer, predicted, case.truth, fluid)
        mean = np.array([predicted[name] for name in targets], float)
        if self._scales:
            spreads = [found[f"{name}_std"] / self._scales[name] for name in targets]
            shifted = mean + np.array(spreads)
            errors = relative_errors(targets, shifted, mean, fluid, self._typical, numbers)
            answer.numbers["spread"] = errors["rel_error"]

        truth = case.truth
        if self._request.refine:
            truth = self._solve(case, answer, predicted, reynolds)
        if truth:
            answer.fields |= {name: own for name, own in truth.items() if name not in numbers}
            answer.numbers |= {name: float(truth[name][fluid][0]) for name in numbers}
            true = np.array([truth[name] for name in targets], float)
            answer.numbers |= relative_errors(targets, mean, true, fluid, self._typical, numbers)
            answer.numbers |= rel_l2_errors(targets, mean * fluid, true * fluid)
        return answer

    def _check_continuity(
        self, answer: Answer, predicted: Fields, truth: Fields | None, fluid: Array
    ) -> None:
        def residual(flow: Fields) -> float:
            velocity = np.stack([flow[name] for name in self._velocity])
            return continuity_residual(velocity, fluid, self._frame.spacing, self._layout.periodic)

        answer.numbers["continuity_residual"] = own = residual(predicted)
        usual = self._validation.get(_VELOCITY_ERROR, self._validation.get(_OVERALL_ERROR))
        limit = _SUSPECT * (usual or math.inf)
        if own > limit and not (truth and own < _SUSPECT * residual(truth)):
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
            geometry = case.geometry or SampledGeometry(case.given[SDF])
            flow, was_used = refine(geometry, predicted, number)
        except (lbm.NoSteadyFlow, ValueError) as error:
            self._unsolved.append(f"{case.name}: {error}")
            return None
        if not was_used:
            answer.warnings.append("The prediction was no usable start, so the solver began anew.")
        try:
            lbm.check_wake(geometry, number)
        except lbm.NoSteadyFlow:
            answer.warnings.append("With the outlet far away, this flow would shed vortices.")
        solved = (flow.steps, flow.residual, flow.drag, flow.lift)
        answer.numbers |= zip(_SOLVED, solved, strict=True)
        return flow.fields


def _validation_errors(weights: Weights) -> dict[str, float]:
    """Of the epoch whose weights are used, if the run's result files are still there."""
    with suppress(InputError, KeyError):
        history = load_results(weights.run).sel(epochs=weights.epoch)
        names = (name for name in (*_KEPT_SCORES, _VELOCITY_ERROR) if name in history)
        errors = {name: float(history[name].max()) for name in names}
        return {name: error for name, error in errors.items() if math.isfinite(error)}
    return {}


def _say_summary(
    numbers: list[dict[str, float]], warnings: list[str], usual: Mapping[str, float]
) -> None:
    if len(numbers) > 1:
        names = {name for own in numbers for name in own if not name.endswith("_hat")}
        names -= set(_SOLVED[1:])
        means = {k: float(np.mean([own[k] for own in numbers if k in own])) for k in names}
        say(summary_of(Answer(f"Mean of {len(numbers)} cases", {}, means)))
    if "continuity_residual" in numbers[0]:
        beside = ""
        if _VELOCITY_ERROR in usual:
            beside = f" The run's validation error is {usual[_VELOCITY_ERROR]:.2%} in the velocity."
        elif _OVERALL_ERROR in usual:
            beside = f" The run's validation error is {usual[_OVERALL_ERROR]:.2%}."
        say(f"An incompressible flow's velocity error is at least the residual.{beside}")
    if len(warnings) == 1:
        say(f"Warning: {warnings[0]}")
    elif warnings:
        say(f"Warnings:{listed(warnings)}")
