"""The errors of single samples, and the sections that a run's kind of problem adds to its page."""

import re
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from hpc_train.problems.registry import problem_named
from hpc_train.report.page import Page
from hpc_train.runfiles.headline import explanations
from hpc_train.runfiles.run import Run
from hpc_train.runfiles.sample_scores import SampleScores
from hpc_train.util.errors import InputError
from hpc_train.util.plotting import style
from hpc_train.util.plotting.sections import ERRORS_TITLE, Plot, Section, Table
from hpc_train.util.plotting.style import number

WORST_LISTED = 10
_OF_ROLLOUTS = re.compile(r"rel_error.*|rel_l2|vrmse|.*_error")  # Of their many scores.


def add_problem_sections(page: Page, run: Run) -> None:
    sections = []
    try:
        sections = problem_named(run.problem).report_sections(run)
    except InputError as error:  # A file is damaged inside, or the problem is not installed.
        page.notes.append(str(error))
    if scored := next(iter(run.scored.values()), None):
        if not (errors := next((own for own in sections if own.title == ERRORS_TITLE), None)):
            sections.append(errors := Section(ERRORS_TITLE))
        _add_errors(errors, run, scored)
    page.sections += sections
    page.verdict = " ".join([page.verdict, *(own.verdict for own in sections if own.verdict)])
    page.findings += [text for section in sections for text in section.findings]


def _add_errors(section: Section, run: Run, scored: SampleScores) -> None:
    low, high = (number(scored.errors[end], scored.metric) for end in (0, -1))
    caption = f"The {scored.split} errors lie between {low} and {high}."
    if any(own.blown_up for own in run.scored.values()):
        caption += " Rollouts that blew up have no error, and are left out."
    figure = draw_distribution(run.scored)
    section.plots.insert(0, Plot("error_distribution", "Error distribution", figure, caption))
    names = run.errors_first(scored.scores[scored.ranked[0]])
    if run.has_rollouts:
        names = [
            n for n in names if _OF_ROLLOUTS.fullmatch(n) and np.isfinite(scored.column(n)).any()
        ]
    rows = [
        [shot, *(number(scored.scores[shot][name], name) for name in names)]
        for shot in scored.ranked[::-1][:WORST_LISTED]
    ]
    title, note = f"The worst {scored.split} samples", " ".join(explanations(names))
    section.tables.append(Table("worst", title, ["shot", *names], rows, note=note))


def error_label(metric: str) -> str:
    return f"{'relative error' if style.is_share(metric) else metric} of a sample"


def draw_distribution(groups: Mapping[str, SampleScores], pooled: str = "") -> Figure:
    """A line for each group, or with the name `pooled` one line for all."""
    metric = next(iter(groups.values())).metric
    every = np.concatenate([own.errors for own in groups.values()])
    lines = {pooled: every} if pooled else {name: own.errors for name, own in groups.items()}
    height = 3.1 + 0.06 * len(lines)
    axes = style.chart(error_label(metric), "share of samples below", height)
    for place, (name, errors) in enumerate(lines.items()):
        look = style.line_style(place)
        look["color"] = style.SPLIT_COLOURS.get(name, look["color"])
        ordered, label = np.sort(errors), f"{style.label_text(name, 16)} ({len(errors)})"
        shares = np.arange(len(errors) + 1) / len(errors)
        axes.step(np.r_[ordered[0], ordered], shares, where="post", label=label, **look)
    style.value_axis(axes, "x", every, metric)
    axes.yaxis.set_major_formatter("{x:.0%}")
    return style.finish(axes)
