"""The report's plots, for notebooks. Each takes a run's folder and returns a Matplotlib figure.

`split` is by default the first of test, validation and train that has predictions. `sample` is
`best`, `median`, `worst` or a shot's name.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from matplotlib.figure import Figure

from hpc_train.problems.mesh.report.case import PredictedCase
from hpc_train.problems.mesh.report.loads import Loads, draw_loads
from hpc_train.problems.mesh.report.pictures import flow_picture, paint_pictures, surface_picture
from hpc_train.problems.mesh.report.wall_lines import draw_walls
from hpc_train.problems.mesh.unsteady.report import mesh_views
from hpc_train.problems.painter import MOST_TARGETS, PredictedFlow, paint_flow, scales_of
from hpc_train.problems.rollouts.report import by_step, courses, lasting, pictures
from hpc_train.problems.rollouts.report.split import Rollouts
from hpc_train.problems.rollouts.report.view import View
from hpc_train.problems.steady import report as flow_plots
from hpc_train.problems.steady.error_analysis import analyse_errors
from hpc_train.problems.unsteady.report import grid_views, mean_flow
from hpc_train.report import curves, timing
from hpc_train.report.sample_errors import draw_distribution
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.run import Run, label_of
from hpc_train.runfiles.sample_scores import SampleScores
from hpc_train.util.errors import InputError, suggest
from hpc_train.util.plotting.style import house_style

__all__ = [
    "error_by_step",
    "error_distribution",
    "fields",
    "forces",
    "losses",
    "probe",
    "profiles",
    "seams",
    "spectrum",
    "times",
    "wall",
]

_Folder = str | PathLike[str]


def losses(run: _Folder, metric: str | None = None) -> Figure:
    """`metric` by epoch and split, such as `loss` or `vrmse`; by default the run's error."""
    with _opened(run, needs_epochs=True) as own:
        known = {label_of(name): name for name in own.metrics}
        if metric and metric not in known:
            raise InputError(f"{own.name} has no metric '{metric}'.{suggest(metric, known)}")
        return curves.draw_metric(own, known[metric] if metric else own.metric)


def fields(run: _Folder, sample: str = "median", split: str | None = None) -> Figure:
    """Truth, prediction and error of one sample; of a rollout, in its first and last step."""
    with _opened(run) as own:
        if own.has_rollouts:
            view = _view(rollouts := _rollouts(own, split), rollouts.shot(sample))
            return pictures.draw_frames(rollouts, view, view.targets[:MOST_TARGETS], 2)
        scored = _scored(own, split)
        if "point" in scored.predictions.ragged.values():
            case = PredictedCase(scored.predictions, scored.shot(sample))
            return paint_pictures([flow_picture(case)])[0]
        flow = _flow(own, sample, split)
        return paint_flow(flow, scales_of([flow], list(flow.truth)[:MOST_TARGETS]))


def wall(run: _Folder, sample: str = "median", split: str | None = None) -> Figure:
    """For meshes: Cp and Cf of one sample, along the wall in 2-D and on the surface in 3-D."""
    with _opened(run) as own:
        _refuse_rollouts(own, "wall")
        scored = _scored(own, split)
        files = scored.predictions
        if not any(files.ragged.get(name) == "face" for name in files.targets):
            raise InputError(f"The predictions in {own.paths.root} hold no wall values of a mesh.")
        case = PredictedCase(files, scored.shot(sample))
        if case.mesh.dim == 2:
            return draw_walls({case.shot: case})
        return paint_pictures([surface_picture(case)])[0]


def forces(run: _Folder, split: str | None = None, sample: str = "median") -> Figure:
    """Predicted against true targets of one number, and on meshes forces and coefficients.

    For rollouts on meshes, it is the drag and the lift of `sample` in time.
    """
    with _opened(run) as own:
        if own.has_rollouts:
            # It needs scipy.signal, which is slow to import.
            from hpc_train.problems.mesh.unsteady.report_loads import load_courses

            shot = (rollouts := _rollouts(own, split)).shot(sample)
            if not (found := load_courses(rollouts, shot)):
                raise InputError(f"The rollouts of {own.name} hold no forces on a mesh's wall.")
            return courses.draw_courses(rollouts, shot, found)
        scored = _scored(own, split)
        if scored.predictions.numbers:
            return flow_plots.draw_number_targets(scored.predictions)
        if not scored.predictions.error_fields or not (loads := Loads(scored)).main:
            raise InputError(f"The predictions in {own.paths.root} hold no forces or numbers.")
        return draw_loads(loads)


def profiles(run: _Folder, sample: str = "median", split: str | None = None) -> Figure:
    """Truth and prediction across the wake of one sample; of a rollout, their means over time."""
    with _opened(run) as own:
        if own.has_rollouts:
            return flow_plots.draw_profiles(mean_flow(_rollouts(own, split), sample))
        return flow_plots.draw_profiles(_flow(own, sample, split))


def error_by_step(run: _Folder, metric: str = HEADLINE, split: str | None = None) -> Figure:
    """For rollouts: `rel_error`, `rel_l2` or `vrmse`, beside persistence and the time mean."""
    if metric not in (known := (HEADLINE, "rel_l2", "vrmse")):
        raise InputError(f"'{metric}' is none of {', '.join(known)}.{suggest(metric, known)}")
    with _opened(run) as own:
        if not by_step.has_steps(rollouts := _rollouts(own, split)):
            raise InputError(f"No {rollouts.split} rollout of {own.name} has a step with a truth.")
        return by_step.draw_by_step(rollouts, metric)


def probe(run: _Folder, sample: str = "median", split: str | None = None) -> Figure:
    """For rollouts: the course in time of one sample, where its flow fluctuates the most."""
    with _opened(run) as own:
        view = _view(rollouts := _rollouts(own, split), rollouts.shot(sample))
        position, found = courses.probe_courses(rollouts, view)
        figure = courses.draw_courses(rollouts, view.shot, found)
        figure.axes[0].set_title(position, loc="left")
        return figure


def error_distribution(run: _Folder) -> Figure:
    """The cumulative distribution of the samples' errors, for each split."""
    with _opened(run) as own:
        _scored(own, None)
        return draw_distribution(own.scored)


def spectrum(run: _Folder, split: str | None = None) -> Figure:
    """The energy by wavenumber, of the truth and of the error; for rollouts, of the prediction."""
    with _opened(run) as own:
        if own.has_rollouts:
            if not lasting.has_spectra(rollouts := _rollouts(own, split)):
                raise InputError("A spectrum needs a rollout on a grid that has not blown up.")
            return lasting.draw_spectra(rollouts)
        return flow_plots.draw_spectrum(analyse_errors(_with_fields(own, split), own.levels))


def seams(run: _Folder, split: str | None = None) -> Figure:
    """The error's jump from cell to cell, with the patches' borders marked."""
    with _opened(run) as own:
        _refuse_rollouts(own, "seams")
        return flow_plots.draw_seams(analyse_errors(_with_fields(own, split), own.levels))


def times(run: _Folder) -> Figure:
    """Each rank's time, by phase."""
    with _opened(run, needs_epochs=True) as own:
        return timing.draw_ranks(own)


def _scored(run: Run, split: str | None) -> SampleScores:
    if (name := split or next(iter(run.scored), "test")) not in run.scored:
        if run.has_rollouts and run.predicted:
            raise InputError(
                f"The rollouts of {run.name} have no errors: they have blown up, or have no truth."
            )
        raise InputError(
            f"{run.paths.root} holds no {name} predictions. `hpc-train infer` writes them."
        )
    return run.scored[name]


def _rollouts(run: Run, split: str | None) -> Rollouts:
    if not run.has_rollouts:
        raise InputError(f"{run.paths.root} is no run on trajectories, so it has no rollouts.")
    if (name := split or next(iter(run.predicted), "test")) not in run.predicted:
        raise InputError(
            f"{run.paths.root} holds no {name} predictions. `hpc-train infer` writes them."
        )
    return Rollouts(run.predicted[name])


def _view(rollouts: Rollouts, shot: str) -> View:
    return (mesh_views if rollouts.files.ragged else grid_views)(rollouts.files, shot)[0]


def _refuse_rollouts(run: Run, plot: str) -> None:
    if run.has_rollouts:
        raise InputError(
            f"plots.{plot} does not apply to the rollouts of {run.name}. For those, there are "
            "plots.fields, plots.error_by_step and plots.probe."
        )


def _with_fields(run: Run, split: str | None) -> SampleScores:
    scored = _scored(run, split)
    if not scored.predictions.fields or len(scored.predictions.grid) not in (2, 3):
        text = f"The predictions in {run.paths.root} hold no fields on a grid to plot."
        if scored.predictions.error_fields:
            text += " For meshes, there are plots.fields, plots.wall and plots.forces."
        raise InputError(text)
    return scored


def _flow(run: Run, sample: str, split: str | None) -> PredictedFlow:
    scored = _with_fields(run, split)
    return PredictedFlow.read(scored.predictions, scored.shot(sample))


@contextmanager
def _opened(folder: _Folder, needs_epochs: bool = False) -> Iterator[Run]:
    run = Run(Path(folder).expanduser())
    if needs_epochs and not run.history.epochs:
        raise InputError(f"{run.paths.root} has recorded no epoch yet.")
    try:
        with house_style():
            yield run
    finally:
        for scored in run.predicted.values() if run.has_rollouts else ():
            scored.predictions.close()
    for fault in run.faults:
        warnings.warn(fault, stacklevel=4)
