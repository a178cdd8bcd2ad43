"""The sections that a run on trajectories adds to its report."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing

from hpc_train.problems.painter import ERROR_PERCENTILE
from hpc_train.problems.rollouts.report.by_step import by_step_section
from hpc_train.problems.rollouts.report.courses import draw_courses, probe_courses
from hpc_train.problems.rollouts.report.lasting import lasting_section
from hpc_train.problems.rollouts.report.pictures import CLIPPED, draw_frames, draw_statistic
from hpc_train.problems.rollouts.report.playing import make_player
from hpc_train.problems.rollouts.report.split import Rollouts
from hpc_train.problems.rollouts.report.view import View, ViewsOf
from hpc_train.runfiles.run import Run
from hpc_train.util.plotting.sections import Plot, Section


def rollout_sections(
    run: Run, views_of: ViewsOf, own_section: Callable[[Rollouts], Section] | None = None
) -> list[Section]:
    """Of the first of test, validation and train that has predictions."""
    if not (scored := next((own for own in run.predicted.values() if own.scores), None)):
        return []
    rollouts = Rollouts(scored)
    with closing(rollouts.files) as files:
        views = {pick: views_of(files, shot) for pick, shot in rollouts.picks.items()}
        views = {pick: own for pick, own in views.items() if own}
        lasting = lasting_section(rollouts)
        if bounded := [pick for pick in views if pick != "blown_up"]:
            lasting.plots += _of_one_rollout(rollouts, bounded[0], views[bounded[0]][0])
        own = [own_section(rollouts)] if own_section else []
        sections = [_rollouts(rollouts, views), by_step_section(rollouts), *own, lasting]
    if scored.split != run.verdict_split or not run.is_usable(scored.split):
        for section in sections:  # The page's verdict is of other samples, or of other weights.
            section.verdict = ""
    return sections


def _rollouts(rollouts: Rollouts, views: Mapping[str, Sequence[View]]) -> Section:
    section = Section("Rollouts", player=make_player(rollouts, views))
    if not views:
        return section
    first = next(iter(views.values()))[0]
    section.text = (
        "The model is given the first frames, and then only its own output. Colour scales are "
        f"fixed over time. They hold {100 - 2 * CLIPPED:g}% of the values and {ERROR_PERCENTILE}% "
        "of the errors; a prediction that blows up or strays far goes beyond them."
    )
    if first.plane.solid.any():
        section.text += " Places without fluid are grey."
    if first.curl:
        section.text += " The vorticity is computed from the velocity."
    section.text = f"{section.text} {first.method}".rstrip()
    for pick, (view, *_) in views.items():
        if pick != "worst":
            figure = draw_frames(rollouts, view, view.fields[:1])
            section.plots.append(Plot(f"frames_{pick}", rollouts.title(pick), figure))
    return section


def _of_one_rollout(rollouts: Rollouts, pick: str, view: View) -> list[Plot]:
    position, courses = probe_courses(rollouts, view)
    which = rollouts.title(pick).replace("The", "the", 1)
    caption = "The probe lies where the flow in the pictures fluctuates the most."
    figure = draw_courses(rollouts, view.shot, courses)
    plots = [Plot("probe", f"A probe at {position}, in {which}", figure, caption)]
    for statistic, title in (("mean", "Mean over time"), ("rms", "RMS fluctuation")):
        figure = draw_statistic(rollouts, view, statistic)
        plots.append(Plot(f"fields_{statistic}", f"{title} of {which}", figure))
    return plots
