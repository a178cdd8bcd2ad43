"""Forces, coefficients and targets of one number: the network beside a plain regression."""

import json
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from hpc_train.problems.mesh.baselines import RegressionNotes
from hpc_train.problems.numbers_plot import Numbers, draw_numbers, numbers_plot
from hpc_train.runfiles.ensemble import NOMINAL, normal_width
from hpc_train.runfiles.headline import beats
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.predictions import Predictions
from hpc_train.runfiles.sample_scores import SampleScores
from hpc_train.runfiles.stored import from_stored
from hpc_train.util.plotting.sections import Section, Table
from hpc_train.util.plotting.style import counted, number

_CLEAR_GAIN = 1.5  # Between two errors on a few samples, a smaller factor says little.
_NOISE = 1e-3  # Of the largest load of its kind, as with the lift of a symmetric body.
_FEW_SAMPLES, _MOST_JUDGED = 8, 4


class Loads:
    """The numbers of one split. `main` are those that the errors of the run are scored on."""

    def __init__(self, scored: SampleScores) -> None:
        self.split, files = scored.split, scored.predictions
        stored = json.loads(files.attributes["regression"])
        self.notes = from_stored(RegressionNotes, stored, files.files[0])
        every = (self._read(files, name) for name in files.targets if name not in files.ragged)
        self.all = [own for own in every if len(own.truth)]
        scored_names = [name for names in files.error_fields.values() for name in names]
        self.main = [own for own in self.all if own.name in scored_names]
        self.main.sort(key=lambda own: own.name.startswith("force_"))
        self.targets = [own for own in self.main if f"{HEADLINE}_{own.name}" in files.error_fields]

    def _read(self, files: Predictions, name: str) -> Numbers:
        known, degree = np.isfinite(truth := files.column(name)), self.notes.degrees.get(name)
        return Numbers(
            name,
            truth[known],
            files.column(f"{name}_hat")[known],
            files.column(f"{name}_std")[known] if files.has_spread else None,
            None if degree is None else files.column(f"{name}_regression")[known],
            degree,
            self.notes.means.get(name),
        )

    def judged(self) -> list[Numbers]:
        """The targets, and drag and lift or else the forces, as far as they vary."""
        names = {own.name for own in self.targets}
        loads = [own for own in self.main if own.name not in names and own.degree is not None]
        coefficients = [own for own in loads if own.name.startswith(("Cd", "Cl"))]
        loads = coefficients or loads
        least = _NOISE * max((np.abs(own.truth).mean() for own in loads), default=0)
        varying = [own for own in loads if np.abs(own.truth - own.training_mean).mean() > least]
        return [*(own for own in self.targets if own.error(own.training_mean)), *varying]


def loads_section(scored: SampleScores) -> Section:
    loads = Loads(scored)
    has_forces, notes = len(loads.main) > len(loads.targets), loads.notes
    section = Section("Forces" if has_forces else "Targets of one number")
    if not loads.main:
        return section
    if notes.parameters:
        section.text = (
            f"The regression is a polynomial in {', '.join(notes.parameters)}, fitted on the "
            f"{counted(notes.shots, 'training shot')}. Its degree, and whether it takes "
            "logarithms, are chosen by leave-one-out. It does not see the geometry."
        )
    else:
        section.text = "No parameter varies in the training shots, so there is no regression."
    section.plots = [numbers_plot("forces", loads.split, draw_loads(loads))]
    main = {own.name for own in loads.main}
    parts = [own for own in loads.all if own.name not in main]
    section.tables = [
        _table("loads", f"Mean absolute errors on the {loads.split} samples", loads.main, notes),
        _table("load_parts", "Moments, and pressure and friction apart", parts, notes, folded=True),
    ]
    if judged := loads.judged():
        section.verdict = _verdict(judged, loads)
    failed = [
        own.name
        for own in judged
        if not beats(own.error(own.predicted), own.error(own.training_mean))
    ]
    if failed:
        section.findings.append(
            f"For {', '.join(failed)}, the model does no better than the training shots' mean on "
            f"the {loads.split} split."
        )
    return section


def _verdict(judged: Sequence[Numbers], loads: Loads) -> str:
    parameters, shown = loads.notes.parameters, judged[:_MOST_JUDGED]
    errors = " and ".join(f"{n.shown(n.predicted)} in {n.name}" for n in shown)
    text = f"The network is off by {errors}. "
    of_mean = " and ".join(n.shown(n.training_mean) for n in shown)
    if parameters:
        errors = " and ".join(n.shown(n.regressed) for n in shown)
        text += f"A regression on {', '.join(parameters)} alone is off by {errors}, "
        if any(beats(n.error(n.training_mean), n.error(n.regressed)) for n in shown):
            text += f"and the training mean by {of_mean}, "
    else:
        text += "The run has no parameters for a regression to use. "
        text += f"The training mean is off by {of_mean}, "
    text += "so "
    wins = [
        n.name
        for n in judged
        if min(n.error(n.regressed), n.error(n.training_mean)) > _CLEAR_GAIN * n.error(n.predicted)
    ]
    rest = ", ".join(n.name for n in judged if n.name not in wins)
    if not wins:
        text += f"for {rest} the network does not earn its cost."
    elif rest:
        text += f"the network earns its cost for {', '.join(wins)}, but not for {rest}."
    else:
        text += "the network earns its cost." if parameters else "the network beats it."
    if loads.split == "train":
        return f"{text} Both have seen these samples."
    count = len(judged[0].truth)
    return f"{text} That rests on {counted(count, 'sample')}." if count < _FEW_SAMPLES else text


def _table(
    name: str, title: str, every: Sequence[Numbers], notes: RegressionNotes, folded: bool = False
) -> Table:
    rows = []
    for own in every:
        row = {"": own.name, "network": own.shown(own.predicted)}
        row["its rank correlation"] = own.shown_correlation(own.predicted)
        if own.spread is not None:
            inside = np.abs(own.predicted - own.truth) <= normal_width(NOMINAL) * own.spread
            row[f"within its {NOMINAL:.0%} interval"] = f"{inside.sum()} of {len(inside)}"
        if notes.parameters:
            row["regression"] = own.shown(own.regressed)
            row["the regression's rank correlation"] = own.shown_correlation(own.regressed)
            row["degree"] = number(None) if own.degree is None else str(own.degree)
        row["training mean"] = own.shown(own.training_mean)
        rows.append(row)
    header = list(rows[0]) if rows else []
    return Table(name, title, header, [list(row.values()) for row in rows], folded)


def draw_loads(loads: Loads) -> Figure:
    return draw_numbers(loads.main, with_regression=bool(loads.notes.parameters))
