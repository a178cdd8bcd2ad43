"""Values that run in time, true and predicted: at a probe, and numbers such as Cd and Cl."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from hpc_train.geometry.grids import Array
from hpc_train.problems.painter import with_units
from hpc_train.problems.rollouts.report.split import Rollouts
from hpc_train.problems.rollouts.report.view import PREDICTED, TRUE, View
from hpc_train.util.plotting.style import COLOURS, GREY, NotebookFigure, label_text

_MOST_PROBED = 3
_LONG = 400  # Of a longer rollout, the last steps, or the last with a truth, get a plot too.
_LAST_STEPS, _LAST_PERIODS = 150, 6


@dataclass(frozen=True)
class Course:
    label: str
    truth: Array  # Both have a value for each of the file's times, and are NaN after their end.
    predicted: Array


def probe_courses(rollouts: Rollouts, view: View) -> tuple[str, list[Course]]:
    """The probe's position, and its values. It lies where the targets fluctuate the most."""
    names, plane = view.targets[:_MOST_PROBED], view.plane
    kind = TRUE if rollouts.true_steps(view.shot) > 1 else PREDICTED
    strength = np.zeros(plane.solid.shape)
    # A rollout that blew up has no RMS field, so its last frame shows where it went wrong.
    is_lost = kind == PREDICTED and view.shot in rollouts.blown_up
    for name in names:
        if is_lost:
            last = rollouts.steps(view.shot) - 1
            image = np.abs(view.image(name + kind, last) - view.image(name + kind, 0))
        else:
            image = view.image(f"{name}_rms{kind}")
        rms = np.nan_to_num(np.where(plane.solid, 0, image))
        strength += np.sqrt(rms / (rms.max() or 1))  # The root favours places where all vary.
    strength[plane.solid] = -1
    pixel = tuple(map(int, np.unravel_index(strength.argmax(), strength.shape)))
    courses = []
    for name in names:
        (position, truth), (_, own) = (view.course(name + end, pixel) for end in (TRUE, PREDICTED))
        courses.append(Course(with_units(plane.frame, name), truth, own))
    return ", ".join(f"{a} = {at:.4g}" for a, at in zip("xyz", position, strict=False)), courses


def draw_courses(rollouts: Rollouts, shot: str, courses: Sequence[Course]) -> Figure:
    steps, period = rollouts.steps(shot), rollouts.period(shot)
    parts = [slice(0, steps)]
    if steps > _LONG:
        last = _LAST_STEPS if math.isnan(period) else math.ceil(_LAST_PERIODS * period)
        end = known if last <= (known := rollouts.true_steps(shot)) < steps else steps
        parts += [slice(end - last, end)] if 2 * last < steps else []
    figure = NotebookFigure(figsize=(12, 0.9 + 1.6 * len(courses)), layout="constrained")
    widths = [2, 1][: len(parts)]
    grid = figure.subplots(
        len(courses), len(parts), sharex="col", squeeze=False, width_ratios=widths
    )
    for row, course in zip(grid, courses, strict=True):
        for axes, part in zip(row, parts, strict=True):
            times, marker = rollouts.times[part], "o" if steps < 2 else ""
            thin = 0.5 if len(times) > _LONG else 1
            if rollouts.true_steps(shot):
                look = {"color": GREY, "lw": 3 * thin, "alpha": 0.5, "label": "truth"}
                axes.plot(times, course.truth[part], marker=marker, **look)
            look = {"color": COLOURS[0], "lw": 1.2 * thin, "label": "prediction"}
            axes.plot(times, course.predicted[part], marker=marker, **look)
            axes.margins(x=0.01)
            axes.grid()
        row[0].set_ylabel(label_text(course.label, 24))
    for axes, ending in zip(grid[-1], ("", ", in detail"), strict=False):
        axes.set_xlabel(label_text(rollouts.time_label + ending))
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure
