"""Predicting the flow for new geometry with a run's trained model."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from hpc_train.datasets.layout import SDF
from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.distributed.console import progress, say
from hpc_train.distributed.placement import claim_device
from hpc_train.generation.shot_plan import listed
from hpc_train.geometry.canvas import Pose
from hpc_train.geometry.grids import Array
from hpc_train.problems.steady.fields import velocity_columns
from hpc_train.problems.steady.predict.cases import Case, Cases, is_reynolds
from hpc_train.problems.steady.predict.continuity import continuity_residual
from hpc_train.problems.steady.predict.refinement import check_refinable, refine
from hpc_train.problems.steady.predict.training_range import Familiarity
from hpc_train.problems.steady.predict.writers import (
    Answer,
    answer_writer,
    check_suffix,
    output_paths,
    summary_of,
)
from hpc_train.problems.steady.scores import relative_l2
from hpc_train.runfiles.ensemble import Ensemble
from hpc_train.runfiles.history import load_results
from hpc_train.runfiles.names import error_names
from hpc_train.runfiles.predictions import Schema
from hpc_train.runs.trained import Trained
from hpc_train.serving.surrogate import TrainedSurrogate, load_members
from hpc_train.solvers import lbm
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError, RunError, suggest
from hpc_train.util.netcdf import Attribute
from hpc_train.util.quantities import relative_errors

_LISTED = 10  # Cases that get a line of their own.
_SUSPECT = 2.0  # Validation errors; a residual beyond that is warned of.
# The residual bounds the velocity's error. An older run has only the error of all its targets.
_VELOCITY_ERROR, _OVERALL_ERROR = "rel_error_validation_velocity", "rel_l2_validation"
_KEPT_SCORES = ("rel_error_validation", _OVERALL_ERROR)
_SOLVED = ("solver_steps", "solver_residual", "drag_coefficient", "lift_coefficient")


def predict(
    run: Path,
    source: Path,
    out: Path,
    *,
    values: Mapping[str, float],
    reynolds: float | None,
    pose: Pose,
    refined: bool,
    epoch: int | None,
    device: str,
    trust_code: bool = False,
) -> None:
    check_suffix(out)
    claimed = claim_device(device, SerialCommunicator())
    members, scales = load_members(run, epoch, claimed, trust_code)
    trained = members[0]
    if refined:
        check_refinable(trained.layout, trained.frame)
    _check_pose(pose, trained.layout.dim)
    values, reynolds = _parameters(trained, values, reynolds, refined)
    usual = Ensemble.read(trained.paths.root.parent).scores if scales else _scores(trained)
    usual_error = usual.get(_VELOCITY_ERROR, usual.get(_OVERALL_ERROR))
    predictor = _Predictor(members, scales, usual_error, refined, reynolds)
    known = predictor.known
    cases = Cases(
        source,
        trained.layout,
        trained.statistics,
        trained.frame,
        known.canvas,
        known.unit,
        values,
        pose,
    )
    is_input = any(map(is_reynolds, trained.layout.given))
    if refined and not (reynolds or is_input or _fixed_reynolds(trained)):
        cases.require_reynolds()
    paths = output_paths(out, cases.names)
    if lost := {path.resolve() for path in paths} & {path.resolve() for path in cases.paths}:
        raise InputError(f"--out would overwrite the input {lost.pop()}. Choose another name.")
    make_folder(out.parent)

    attributes: dict[str, Attribute] = {"source": str(source)}
    attributes["model_name"] = "ensemble" if scales else trained.options.model_name
    if scales:
        attributes["members"] = ",".join(member.paths.root.name for member in members)
    else:
        attributes |= {"checkpoint": trained.checkpoint.name, "epoch": trained.epoch}
    if has_reference := refined or cases.has_truth:
        attributes["reference"] = "solver" if refined else "truth"
    attributes |= {name: usual[name] for name in _KEPT_SCORES if name in usual}
    say(f"An ensemble of {len(members)} runs." if scales else f"Weights: {trained.checkpoint}")
    if cases.notes:
        say(cases.notes[0] if len(cases.notes) == 1 else f"Notes:{listed(cases.notes)}")
    if cases.has_airfoil:
        place = known.canvas.usual(pose)
        at = ", ".join(f"{along:.4g}" for along in place.position or ())
        by_box = known.canvas.airfoil.position and not pose.position
        middle = "bounding box's middle" if by_box else "middle"
        size = f"angle {place.angle:g} degrees, chord {place.chord:.4g}"
        say(f"Airfoil: {size}, {middle} at ({at}).")

    schema, numbers, warnings = predictor.schema(has_reference), [], []
    with (
        answer_writer(out, cases.names, trained.layout, schema, attributes) as write,
        progress("Predicting") as show,
    ):
        for done, case in enumerate(cases, 1):
            write(answer := predictor.answer(case))
            numbers.append(answer.numbers)
            warnings += [f"{case.name}: {text}" for text in answer.warnings]
            if len(cases.names) <= _LISTED:
                say(summary_of(answer))
            show(done / len(cases.names), "")
    _conclude(numbers, warnings, usual)
    say(f"Wrote {paths[0]}" + (f" and {len(paths) - 1} more." if len(paths) > 1 else "."))
    faults = []
    if refusals := cases.refusals:
        faults.append(
            f"Predicted {len(cases.names)}, and left out {len(refusals)}:"
            f"{listed(refusals, len(refusals))}"
        )
    if predictor.failures:
        faults.append(
            f"The solver found no flow for these, which have their prediction alone:"
            f"{listed(predictor.failures)}"
        )
    if faults:
        raise RunError("\n".join(faults))


class _Predictor:
    def __init__(
        self,
        members: list[Trained],
        scales: dict[str, float] | None,
        usual_error: float | None,
        refined: bool,
        reynolds: float | None,
    ) -> None:
        first = members[0]
        self._layout, self._frame = layout, frame = first.layout, first.frame
        self._surrogate, self._scales = TrainedSurrogate(members, scales), scales
        self._refined, self._reynolds = refined, reynolds
        self._fixed_reynolds = _fixed_reynolds(first)
        columns = velocity_columns(layout.targets, layout.dim) or ()
        self._velocity = [layout.targets[column] for column in columns]
        self.known = Familiarity(layout, first.statistics, frame, first.options)
        self._typical = first.statistics.typical(layout.targets)
        self.usual_error = usual_error
        self.failures: list[str] = []

    def schema(self, has_reference: bool) -> Schema:
        layout = self._layout
        errors = ["rel_l2", *(f"rel_l2_{name}" for name in layout.targets)]
        errors += error_names(layout.targets)
        scores = errors * has_reference + ["spread"] * bool(self._scales)
        scores += ["continuity_residual"] * bool(self._velocity) + ["outside_training"]
        schema = Schema(
            self._frame, scores=scores + [*_SOLVED] * self._refined, precise=dict(layout.offsets)
        )
        kinds = [""] * has_reference + ["_hat"] + ["_std"] * bool(self._scales)
        schema.add_fields(layout.targets, kinds, layout.grid)
        schema.add_fields([*["p"] * self._refined, *self._kept_inputs], [""], layout.grid)
        return schema

    @property
    def _kept_inputs(self) -> list[str]:
        return [name for name in self._layout.given if name.isidentifier()]

    def answer(self, case: Case) -> Answer:
        targets, found = self._layout.targets, self._surrogate(**case.given)
        predicted = {name: found[name] for name in targets}
        fields = {f"{name}_hat" if name in targets else name: f for name, f in found.items()}
        answer = Answer(case.name, fields | {name: case.given[name] for name in self._kept_inputs})
        fluid = case.given[SDF] > 0 if SDF in case.given else np.ones(self._layout.grid, bool)
        reynolds = self._reynolds or case.reynolds or self._fixed_reynolds

        answer.warnings += [*case.doubts, *self.known.doubts(case.given)]
        if self._fixed_reynolds and not math.isclose(reynolds or 0, self._fixed_reynolds):
            answer.warnings.append(f"Re is {reynolds:g}, and in training {self._fixed_reynolds:g}.")
        answer.numbers["outside_training"] = float(bool(answer.warnings))
        if not all(np.isfinite(field).all() for field in predicted.values()):
            answer.warnings.append("The prediction is NaN or infinite in places.")
        if self._velocity:
            self._check_continuity(answer, predicted, case.truth, fluid)
        mean = np.array([predicted[name] for name in targets], float)
        if self._scales:
            spreads = [found[f"{name}_std"] / self._scales[name] for name in targets]
            shifted = relative_errors(targets, mean + np.array(spreads), mean, fluid, self._typical)
            answer.numbers["spread"] = shifted["rel_error"]

        truth = self._solve(case, answer, predicted, reynolds) if self._refined else case.truth
        if truth:
            answer.fields |= truth
            true = np.array([truth[name] for name in targets], float)
            answer.numbers |= relative_errors(targets, mean, true, fluid, self._typical)
            overall, each = relative_l2(*(torch.tensor(a[None]) for a in (mean, true, fluid[None])))
            answer.numbers["rel_l2"] = overall.item()
            answer.numbers |= zip((f"rel_l2_{n}" for n in targets), each[0].tolist(), strict=True)
        return answer

    def _check_continuity(
        self,
        answer: Answer,
        predicted: Mapping[str, Array],
        truth: Mapping[str, Array] | None,
        fluid: Array,
    ) -> None:
        def residual(flow: Mapping[str, Array]) -> float:
            velocity = np.stack([flow[name] for name in self._velocity])
            return continuity_residual(velocity, fluid, self._frame.spacing)

        answer.numbers["continuity_residual"] = own = residual(predicted)
        limit = _SUSPECT * (self.usual_error or math.inf)
        if own > limit and not (truth and own < _SUSPECT * residual(truth)):
            answer.warnings.append(
                f"If the flow is incompressible, the velocity is at least {own:.1%} wrong, where "
                f"the validation error is {self.usual_error:.1%}."
            )

    def _solve(
        self, case: Case, answer: Answer, predicted: Mapping[str, Array], reynolds: float | None
    ) -> dict[str, Array] | None:
        inputs = (float(field.max()) for name, field in case.given.items() if is_reynolds(name))
        number = next(inputs, reynolds)
        assert number is not None
        try:
            geometry = case.geometry or lbm.SampledGeometry(case.given[SDF])
            flow, was_used = refine(geometry, predicted, number)
        except (lbm.NoSteadyFlow, ValueError) as error:
            self.failures.append(f"{case.name}: {error}")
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


def _parameters(
    trained: Trained, values: Mapping[str, float], reynolds: float | None, refined: bool
) -> tuple[dict[str, float], float | None]:
    """The inputs' values by the run's own names, and the Reynolds number if one is given."""
    names = [name for name in trained.layout.given if name != SDF]
    by_lower, found = {name.lower(): name for name in names}, {}
    for name, value in values.items():
        if is_reynolds(name) and reynolds is not None:
            raise InputError(f"--reynolds and --set {name} say the same thing. Give one.")
        if is_reynolds(name):
            reynolds = value
        elif own := name if name in names else by_lower.get(name.lower()):
            found[own] = value
        else:
            has = f"its parameters are {', '.join(names)}" if names else "it has no parameters"
            raise InputError(f"--set: the run has no input {name}; {has}.{suggest(name, names)}")
    if reynolds is None:
        return found, None
    if reynolds <= 0:
        raise InputError(f"The Reynolds number must be above 0, and is {reynolds:g}.")
    if refined:
        try:
            lbm.check_settings(trained.layout.grid[0], reynolds, trained.layout.dim)
        except ValueError as error:
            raise InputError(f"--refine: {error}") from None
    inputs, fixed = list(filter(is_reynolds, names)), _fixed_reynolds(trained)
    if not (inputs or refined or (fixed and math.isclose(fixed, reynolds))):
        cause = f"was trained at Re {fixed:g} alone" if fixed else "has no such input"
        other = ", or add --refine for the solver's answer" * bool(fixed)
        raise InputError(f"--reynolds {reynolds:g}: the run {cause}. Leave it out{other}.")
    return found | dict.fromkeys(inputs, reynolds), reynolds


def _fixed_reynolds(trained: Trained) -> float | None:
    """Of a generated set that has just one."""
    with suppress(KeyError, ValueError):
        return float((trained.frame.generator or {})["reynolds"])
    return None


def _check_pose(pose: Pose, dim: int) -> None:
    if dim == 2 and (pose.span or len(pose.position or ()) > 2):
        raise InputError("The run is 2-D, so it takes no --span, and --position is X,Y.")


def _scores(trained: Trained) -> dict[str, float]:
    """Of the epoch whose weights are used, if the run's result files are still there."""
    with suppress(InputError, KeyError):
        history = load_results(trained.paths.root).sel(epochs=trained.epoch)
        names = (name for name in (*_KEPT_SCORES, _VELOCITY_ERROR) if name in history)
        errors = {name: float(history[name].max()) for name in names}
        return {name: error for name, error in errors.items() if math.isfinite(error)}
    return {}


def _conclude(
    numbers: list[dict[str, float]], warnings: list[str], usual: Mapping[str, float]
) -> None:
    if len(numbers) > 1:
        names = {name for own in numbers for name in own} - set(_SOLVED[1:])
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
