"""What lasts of the rollouts after they have lost their phase: spectra and frequencies."""

from contextlib import closing
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hpc_train.geometry.grids import Array
from hpc_train.problems.rollouts.report.split import Rollouts
from hpc_train.problems.rollouts.report.view import PREDICTED, TRUE
from hpc_train.runfiles.names import HEADLINE
from hpc_train.util.plotting import style
from hpc_train.util.plotting.sections import Plot, Section, Table
from hpc_train.util.plotting.style import COLOURS, GREY, counted, label_text, number

_ERRORS = {
    "time_mean_error": "mean over time",
    "rms_error": "RMS field",
    "spectrum_error": "energy spectrum",
    "frequency_error": "dominant frequency",
}
_MOST_SPECTRA, _MOST_ROWS = 4, 200
_DECADES = 14  # Below so many, a spectrum is only rounding.


def lasting_section(rollouts: Rollouts) -> Section:
    section = Section("What lasts")
    if not rollouts.bounded:
        return section
    section.text = "A long rollout loses its phase, but it should keep these statistics."
    if any(0 < rollouts.true_steps(s) < rollouts.steps(s) for s in rollouts.bounded):
        section.text += (
            " Rollouts here outlast their truth. The predicted statistics are of all their steps, "
            "so they match only if the flow is statistically steady."
        )
    if has_spectra(rollouts):
        count = counted(len(_compared(rollouts)), f"{rollouts.split} rollout")
        caption = f"The mean over time and over {count}. Axes that do not wrap get a Hann window."
        section.plots.append(Plot("spectra", "Energy spectrum", draw_spectra(rollouts), caption))
    _add_frequencies(section, rollouts)
    rows = []
    for score, name in _ERRORS.items():
        errors = rollouts.scored.column(score)
        if len(errors := errors[np.isfinite(errors)]):
            shown = (number(value, HEADLINE) for value in (errors.mean(), errors.max()))
            rows.append([name, score, *shown, str(len(errors))])
    if rows:
        header = ["", "score", "mean error", "largest error", "rollouts"]
        section.tables.insert(0, Table("lasting", "Errors of what lasts", header, rows))
        errors_text = ", ".join(f"{row[0]} {row[2]}" for row in rows)
        section.verdict = f"Errors of what lasts: {errors_text}."
    return section


def _compared(rollouts: Rollouts) -> list[str]:
    """Means of the truth and of the prediction must be over the same rollouts."""
    return sorted(rollouts.scored.ranked) or rollouts.bounded


def has_spectra(rollouts: Rollouts) -> bool:
    return bool(rollouts.bounded and len(rollouts.files.wavenumbers))


def draw_spectra(rollouts: Rollouts) -> Figure:
    files, shots, shown = rollouts.files, _compared(rollouts), []
    axes = style.chart("wavenumber, in radians per unit of length", "energy per shell")
    stored = (n for n in files.predicted if n.startswith("spectrum_") and n not in files.targets)
    looks: dict[str, tuple[str, dict[str, Any]]] = {
        TRUE: ("truth", {"lw": 3, "alpha": 0.4}),
        PREDICTED: ("prediction", {"ls": "--"}),
    }
    with closing(files):
        for colour, name in zip(COLOURS[:_MOST_SPECTRA], stored, strict=False):
            for kind in (TRUE, PREDICTED) if rollouts.scored.ranked else (PREDICTED,):
                energy = np.sum([files.read(shot, name + kind) for shot in shots], 0) / len(shots)
                energy[energy <= energy.max() * 10.0**-_DECADES] = np.nan
                text, look = looks[kind]
                label = label_text(f"{name.removeprefix('spectrum_')}: {text}", 28)
                axes.plot(files.wavenumbers, energy, color=colour, label=label, **look)
                shown.append(energy)
    style.value_axis(axes, "x", files.wavenumbers)
    style.value_axis(axes, "y", shown)
    return style.finish(axes, 2)


def _add_frequencies(section: Section, rollouts: Rollouts) -> None:
    def column(name: str) -> Array:
        return np.array([rollouts.value(shot, name) for shot in rollouts.bounded])

    name, label = "frequency", "frequency"
    true, predicted = column(name), column(name + PREDICTED)
    if not (oscillates := np.isfinite(true) | np.isfinite(predicted)).any():
        section.text += (
            " No dominant frequency is given: the flows hardly oscillate, or too few periods fit "
            "into the rollouts."
        )
        return
    if np.isfinite(np.fmax(column("strouhal"), column("strouhal_hat"))[oscillates]).all():
        name, label = "strouhal", "Strouhal number"
        true, predicted = column(name), column(name + PREDICTED)
    shots = np.array(rollouts.bounded)
    if len(stalled := shots[np.isfinite(true) & np.isnan(predicted)]):
        more = ", ..." if len(stalled) > 5 else ""
        section.findings.append(
            f"In {counted(len(stalled), f'{rollouts.split} rollout')} the truth oscillates, and "
            f"the prediction does not: {', '.join(stalled[:5])}{more}. That counts as a frequency "
            "error of 100%."
        )
    if np.isfinite(true).any():
        figure = _draw_frequencies(true, predicted, label)
        caption = "Each point is a rollout. Those on the diagonal are exact."
        section.plots.append(
            Plot("frequencies", f"Predicted against true {label}", figure, caption)
        )
    errors = column("frequency_error")
    order = [n for n in np.argsort(-errors, kind="stable") if oscillates[n]]
    rows = [
        [
            str(shots[n]),
            *(number(own[n], digits=4) for own in (true, predicted)),
            number(errors[n], HEADLINE),
        ]
        for n in order[:_MOST_ROWS]
    ]
    title = f"The {label} of each rollout, the worst first"
    note = f"The first {_MOST_ROWS} are listed." if order[_MOST_ROWS:] else ""
    header, is_folded = ["shot", "true", "predicted", "error"], len(rows) > 8
    section.tables.append(Table("frequency_table", title, header, rows, is_folded, note=note))


def _draw_frequencies(true: Array, predicted: Array, label: str) -> Figure:
    axes = style.chart(f"true {label}", f"predicted {label}")
    ends = np.array([0.95 * np.nanmin(true), 1.05 * np.nanmax(true)])
    axes.plot(ends, ends, color=GREY, lw=1)
    axes.fill_between(ends, 0.98 * ends, 1.02 * ends, fc=GREY, alpha=0.15, label="within 2%")
    axes.plot(true, predicted, "o", color=COLOURS[0], label="rollout")
    if len(stalled := true[np.isfinite(true) & np.isnan(predicted)]):
        axes.plot(stalled, 0 * stalled, "x", color=COLOURS[3], label="no oscillation")
    axes.locator_params(nbins=5)
    return style.finish(axes)
