"""`predict` for a flow: its cases are read, answered and written, one at a time."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from hpc_train.datasets.layout import grid_text
from hpc_train.distributed.console import progress, say
from hpc_train.generation.shot_plan import listed
from hpc_train.geometry.canvas import solver_canvas
from hpc_train.geometry.domain import MAX_CELLS, MIN_CELLS
from hpc_train.problems.conditions.names import is_reynolds
from hpc_train.problems.conditions.rows import Row, write_table
from hpc_train.problems.predictor import Predictor, PredictRequest
from hpc_train.problems.steady.other_grid import OtherGrid
from hpc_train.problems.steady.predict.answers import (
    KEPT_SCORES,
    OVERALL_ERROR,
    SOLVED,
    VELOCITY_ERROR,
    Answers,
    Judge,
)
from hpc_train.problems.steady.predict.cases import Case, Cases
from hpc_train.problems.steady.predict.parameters import given_parameters
from hpc_train.problems.steady.predict.refinement import (
    check_refinable,
)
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
from hpc_train.problems.steady.training_range import TrainingRange
from hpc_train.problems.steady.trust.judging import estimate_names
from hpc_train.runfiles.calibration import BOUNDS
from hpc_train.runfiles.prediction_writer import Schema, prediction_file
from hpc_train.util.errors import InputError
from hpc_train.util.netcdf import Attribute

_LISTED = 10  # Cases that get a line of their own.


class FlowJob:
    def __init__(
        self, predictor: Predictor, judged: Judge, training: TrainingRange, request: PredictRequest
    ) -> None:
        layout, frame = training.layout, training.frame
        check_suffix(request.out, layout, request.refine)
        if request.refine:
            check_refinable(layout, frame)
        if layout.dim == 2 and (request.pose.span or len(request.pose.position or ()) > 2):
            raise InputError("The run is 2-D, so it takes no --span, and --position is X,Y.")
        self._predictor, self._training, self._request = predictor, training, request
        values, self._reynolds = given_parameters(training, request)
        self._cases = Cases(
            request.source, training, values, request.pose, request.swept, request.grid
        )
        other = self._cases.other
        self._layout, self._frame = (other.layout, other.frame) if other else (layout, frame)
        if other and request.refine:
            _require_solver_grid(other)
        self._answers = Answers(predictor, judged, training, self._reynolds, request.refine, other)
        is_input = any(map(is_reynolds, layout.given))
        if request.refine and not (self._reynolds or is_input or training.reynolds):
            self._cases.require_reynolds()
        self.sources, self.outputs = self._cases.paths, output_paths(request.out, self._cases.names)
        self.names, self.scalar_targets = self._cases.names, layout.numbers

    def rows(self, names: Collection[str], kept: dict[Any, Any]) -> Iterator[Row]:
        yield from (Row("", failure=text) for text in self._cases.refusals)
        notes = [*self._cases.notes, *filter(None, [self._predictor.trust.note])]
        for case in self._cases.named(set(names)):
            yield replace(self._row(case, self._answers(case)), notes=notes)
        yield from (Row("", failure=text) for text in self._answers.unsolved)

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
        attributes |= {
            n: self._answers.validation[n] for n in KEPT_SCORES if n in self._answers.validation
        }
        if cases.other:
            say(cases.other.describe())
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
                answer = self._answers(case)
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
        _say_summary(numbers, warnings, self._answers.validation)
        if note := self._predictor.trust.note:
            say(note)
        faults = []
        if refusals := cases.refusals:
            faults.append(
                f"Predicted {len(cases.names)}, and left out {len(refusals)}:"
                f"{listed(refusals, len(refusals))}"
            )
        if self._answers.unsolved:
            faults.append(
                f"The solver found no flow for these, which have their prediction alone:"
                f"{listed(self._answers.unsolved)}"
            )
        return faults

    def _schema(self, has_reference: bool) -> Schema:
        targets, kinds, scores, others = (
            self._layout.targets,
            ["_hat"],
            [],
            self._answers.kept_inputs,
        )
        if has_reference:
            kinds.insert(0, "")
            scores += ["rel_l2", *(f"rel_l2_{name}" for name in targets)]
            scores += layout_errors(self._layout)
        if self._predictor.ensemble:
            kinds.append("_std")
            scores.append("spread")
        if self._answers.velocity:
            scores.append("continuity_residual")
        scores += ["outside_training", *estimate_names(self._predictor.trust, self._training)]
        if self._request.refine:
            scores += SOLVED
            others = ["p", *others]
        return flow_schema(self._layout, self._frame, kinds, scores, others)


def _require_solver_grid(other: OtherGrid) -> None:
    dim, cells, frame = len(other.grid), other.grid[0], other.frame
    canvas = solver_canvas(dim, cells)
    is_centred = np.allclose(frame.origin + frame.spacing, canvas.origin + canvas.spacing, 1e-4)
    if not (other.grid == canvas.grid and is_centred and MIN_CELLS <= cells <= MAX_CELLS[dim]):
        raise InputError(
            f"--refine needs the centres of {MIN_CELLS} to {MAX_CELLS[dim]} equal cells per side, "
            f"and the answer would be on {grid_text(other.grid)} points from "
            f"{frame.origin[0]:.6g}. Choose such a grid with --grid."
        )


def _say_summary(
    numbers: list[dict[str, float]], warnings: list[str], usual: Mapping[str, float]
) -> None:
    if len(numbers) > 1:
        names = {name for own in numbers for name in own if not name.endswith(("_hat", *BOUNDS))}
        names -= set(SOLVED[1:])
        means = {k: float(np.mean([own[k] for own in numbers if k in own])) for k in names}
        say(summary_of(Answer(f"Mean of {len(numbers)} cases", {}, means)))
    if "continuity_residual" in numbers[0]:
        beside = ""
        if VELOCITY_ERROR in usual:
            beside = f" The run's validation error is {usual[VELOCITY_ERROR]:.2%} in the velocity."
        elif OVERALL_ERROR in usual:
            beside = f" The run's validation error is {usual[OVERALL_ERROR]:.2%}."
        say(f"An incompressible flow's velocity error is at least the residual.{beside}")
    if len(warnings) == 1:
        say(f"Warning: {warnings[0]}")
    elif warnings:
        say(f"Warnings:{listed(warnings)}")
