"""The report's section on drag and lift in time."""

import math

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.unsteady.load_scores import lasting_loads, score_names
from hpc_train.problems.rollouts.report.courses import Course, draw_courses
from hpc_train.problems.rollouts.report.split import Rollouts
from hpc_train.problems.rollouts.report.view import PREDICTED, TRUE
from hpc_train.util.plotting.sections import Plot, Section, Table
from hpc_train.util.plotting.style import number

_MOST_ROWS = 50


def drag_and_lift(rollouts: Rollouts) -> list[str]:
    """The names of the two loads that are scored. It is empty if there are none."""
    scores = next(iter(rollouts.scored.scores.values()))
    ends = ("_mean_error", "_amplitude_error")
    names = [name.removesuffix(end) for end in ends for name in scores if name.endswith(end)]
    return [name for name in names if name in rollouts.files.predicted]


def load_courses(rollouts: Rollouts, shot: str) -> list[Course]:
    read = rollouts.files.read
    return [Course(n, read(shot, n), read(shot, n + PREDICTED)) for n in drag_and_lift(rollouts)]


def loads_section(rollouts: Rollouts) -> Section:
    section = Section("Forces")
    if not (names := drag_and_lift(rollouts)):
        return section
    for pick, shot in rollouts.picks.items():
        figure = draw_courses(rollouts, shot, load_courses(rollouts, shot))
        section.plots.append(Plot(f"forces_{pick}", rollouts.title(pick), figure))
    section.text = (
        "The loads are integrated from the fields on the wall. Their statistics are of a rollout's "
        "later half, if enough periods fit into it. An amplitude is that of a sine wave with the "
        "same RMS."
    )
    labels = ("frequency of the lift", f"mean {names[0]}", f"amplitude of {names[1]}")
    means = []
    for label, score in zip(labels, score_names(*names), strict=True):
        errors = rollouts.scored.column(score)
        if len(errors := errors[np.isfinite(errors)]):
            means.append(f"{label} {number(errors.mean(), score)}")
    if means:
        section.verdict = f"Errors of the loads: {', '.join(means)}."
    section.tables.append(_table(rollouts, names))
    return section


def _table(rollouts: Rollouts, names: list[str]) -> Table:
    shots = list(dict.fromkeys([*rollouts.scored.ranked[::-1], *rollouts.bounded]))
    shown = shots[:_MOST_ROWS]
    # The files have no reference values, but the ratio of these two is the reference time.
    scales = {shot: _reference_time(rollouts, shot) for shot in shown}
    is_strouhal = any(map(math.isfinite, scales.values()))
    header = ["shot"]
    for label in (
        "Strouhal number" if is_strouhal else "frequency",
        f"mean {names[0]}",
        f"amplitude of {names[1]}",
    ):
        header += [f"{label}: true", "predicted", "error"]
    rows = []
    for shot in shown:
        scale = scales[shot] if is_strouhal else 1
        true, predicted = (
            _statistics(rollouts, shot, names, kind) * [scale, 1, 1] for kind in (TRUE, PREDICTED)
        )
        rows.append([shot])
        for one, other, score in zip(true, predicted, score_names(*names), strict=True):
            error = number(rollouts.value(shot, score), score)
            rows[-1] += [number(one, digits=4), number(other, digits=4), error]
    note = f"The {_MOST_ROWS} worst rollouts are listed." if shots[_MOST_ROWS:] else ""
    return Table("loads", "What lasts of the loads", header, rows, len(rows) > 12, note=note)


def _reference_time(rollouts: Rollouts, shot: str) -> float:
    ratios = (
        rollouts.value(shot, f"strouhal{kind}") / rollouts.value(shot, f"frequency{kind}")
        for kind in (TRUE, PREDICTED)
    )
    return next(filter(math.isfinite, ratios), math.nan)


def _statistics(rollouts: Rollouts, shot: str, names: list[str], kind: str) -> Array:
    """The lift's frequency per unit of time, the mean drag, and the lift's amplitude."""
    steps = rollouts.true_steps(shot) if kind == TRUE else rollouts.steps(shot)
    if steps < 2:
        return np.full(3, np.nan)
    found = lasting_loads(*(rollouts.files.read(shot, n + kind, slice(steps)) for n in names))
    return np.asarray(np.divide(found, [rollouts.times[1] - rollouts.times[0], 1, 1]))
