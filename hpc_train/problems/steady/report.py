"""The report's sections on predicted flows, and their plots. Nothing here needs torch."""

import math
from collections.abc import Mapping
from contextlib import closing

import numpy as np
from matplotlib.figure import Figure

from hpc_train.geometry.grids import Array
from hpc_train.problems import painter
from hpc_train.problems.numbers_plot import Numbers, draw_numbers, numbers_plot
from hpc_train.problems.painter import MOST_TARGETS
from hpc_train.problems.steady.error_analysis import ErrorAnalysis, analyse_errors
from hpc_train.runfiles.prediction_writer import REFINED, REFINED_CELL
from hpc_train.runfiles.predictions import Predictions
from hpc_train.runfiles.run import Run
from hpc_train.runfiles.sample_scores import SampleScores
from hpc_train.util.plotting import style
from hpc_train.util.plotting.sections import ERRORS_TITLE, Plot, Section
from hpc_train.util.plotting.style import COLOURS, GREY, chart, counted, finish, label_text, number

_CLEAR_SEAM = 2.0  # A `seam_ratio` above this is listed among the findings.


def flow_sections(run: Run) -> list[Section]:
    if not (scored := next(iter(run.scored.values()), None)):
        return []
    files, sections = scored.predictions, []
    if files.numbers:
        plot = numbers_plot("numbers", scored.split, draw_number_targets(files))
        sections.append(Section("Targets of one number", plots=[plot]))
    return sections + ([_fields(scored), _errors(scored, run)] if files.fields else [])


def draw_number_targets(files: Predictions) -> Figure:
    every = []
    for name in files.numbers:
        known = np.isfinite(truth := files.column(name))
        spread = files.column(f"{name}_std")[known] if files.has_spread else None
        every.append(Numbers(name, truth[known], files.column(f"{name}_hat")[known], spread))
    return draw_numbers(every)


def _fields(scored: SampleScores) -> Section:
    picks, files = scored.picks(), scored.predictions
    flows = [painter.PredictedFlow.read(files, shot) for shot in picks.values()]
    scales = painter.scales_of(flows, files.fields[:MOST_TARGETS])
    text = (
        "The samples share their colour scales, except where a field would look flat on them. The "
        f"error is prediction minus truth, and its scale holds {painter.ERROR_PERCENTILE}% of the "
        "cells."
    )
    if files.is_masked:
        text += " Solids are grey."
    if len(files.grid) == 3:
        text += " Streamlines follow the velocity within a slice."
    if len(files.fields) > MOST_TARGETS:
        text += f" The first {MOST_TARGETS} targets are shown."
    fields, profiles = [], []
    for (pick, shot), flow in zip(picks.items(), flows, strict=True):
        error = number(scored.error(shot), scored.metric)
        title = f"The {pick} {scored.split} sample: {shot}, {error}"
        fields.append(Plot(f"fields_{pick}", title, painter.paint_flow(flow, scales)))
        kind = "Wake profiles" if flow.velocity and flow.solid.any() else "Profiles"
        caption = "Broad lines are the truth, dashed ones the prediction."
        figure = draw_profiles(flow)
        profiles.append(Plot(f"profiles_{pick}", f"{kind}: {pick} sample", figure, caption))
    if files.has_refined_patches:
        caption = (
            "How many of the network's finer levels ran in each place. The rest is interpolated. "
            "A patch at the edge of a refined area fades out, and counts in part."
        )
        figure = draw_refined_patches(files, dict(zip(picks.items(), flows, strict=True)))
        fields.append(Plot("refined_patches", "Refined patches", figure, caption))
    return Section("Flow fields", text, fields + profiles)


def draw_refined_patches(
    files: Predictions, flows: Mapping[tuple[str, str], painter.PredictedFlow]
) -> Figure:
    """`flows` are by the kind of sample, such as `worst`, and its shot."""
    cells = np.ix_(*(np.arange(side) // REFINED_CELL for side in files.grid))
    with closing(files):
        levels = {pick: files.read(pick[1], REFINED)[cells] for pick in flows}
    most = max(1, math.ceil(max(np.nanmax(own, initial=0) for own in levels.values())))
    scale, rows = painter.ColourScale("Oranges", 0, most, "neither"), []
    for pick, flow in flows.items():
        name = next(iter(flow.predicted))
        panels = [painter.Panel(f"levels, {pick[0]} sample", levels[pick], scale)]
        errors = painter.ColourScale.of_errors([flow.error(name)])
        panels.append(painter.Panel(f"{name}: error", flow.error(name), errors))
        rows.append(painter.PanelRow(plane := flow.planes()[0], panels, plane.title))
    return painter.paint(rows)


def _errors(scored: SampleScores, run: Run) -> Section:
    found = analyse_errors(scored, run.levels, run.options.get("periodic") or ())
    basis = f"From {counted(found.samples, f'{scored.split} sample')}"
    windowed = [axis for axis in found.jumps if axis not in found.periodic]
    window = f", with a Hann window in {', '.join(windowed[::-1])}" if windowed else ""
    caption = f"Detail is lost where the error reaches the truth. {basis}{window}."
    spectrum = Plot("spectrum", "Error spectrum", draw_spectrum(found), caption)
    section = Section(ERRORS_TITLE, plots=[spectrum])
    if math.isfinite(found.seam_ratio):
        caption = (
            f"The error's RMS jump from cell to cell is {found.seam_ratio:.2f} times as large at "
            f"the patches' borders as beside them. {basis}."
        )
        section.plots.append(Plot("seams", "Seams", draw_seams(found), caption))
    if found.seam_ratio > _CLEAR_SEAM:
        section.findings.append(
            f"Seams show: the error jumps {found.seam_ratio:.1f} times as much at the patches' "
            "borders as beside them."
        )
    return section


def draw_profiles(flow: painter.PredictedFlow) -> Figure:
    """The velocity along the main stream, or without a velocity the first target."""
    plane = flow.planes()[0]
    means = {a: flow.truth[n].mean() for a, n in flow.velocity.items() if a in ("x", "y")}
    along = max(means, key=lambda axis: abs(means[axis]), default="x")
    across = "y" if along == "x" else "x"
    name = flow.velocity.get(along, next(iter(flow.truth)))
    truth, predicted = (plane.fluid_values(own[name]) for own in (flow.truth, flow.predicted))
    solid = plane.cut(plane.solid)
    if along == "y":
        truth, predicted, solid = truth.T, predicted.T, solid.T
    axes = chart(painter.with_units(flow.frame, name), painter.with_units(flow.frame, across))
    axes.set_title(plane.title)
    columns = _profile_columns(solid, backwards=means.get(along, 0) < 0)
    for colour, at in zip(COLOURS, columns, strict=False):
        label = f"{along} = {plane.axes[along][at]:.3g}"
        axes.plot(truth[:, at], plane.axes[across], color=colour, lw=3, alpha=0.4, label=label)
        axes.plot(predicted[:, at], plane.axes[across], "--", color=colour, lw=1.2)
    return finish(axes)


def _profile_columns(solid: Array, backwards: bool) -> list[int]:
    """Columns behind the obstacles, or spread over the domain where there is no room behind."""
    blocked = solid.sum(0)[:: -1 if backwards else 1]
    body, last = np.flatnonzero(blocked > blocked.min()), len(blocked) - 1
    if len(body) and last - body[-1] >= 3:
        places = [body[-1] + 1 + round(share * (last - body[-1] - 1)) for share in (0.05, 0.3, 0.8)]
    else:
        places = [round(share * last) for share in (0.25, 0.5, 0.75)]
    return [int(last - place if backwards else place) for place in dict.fromkeys(places)]


def draw_spectrum(found: ErrorAnalysis) -> Figure:
    axes = chart(f"waves per {found.length_unit}", "share of the truth's variance")
    for colour, (name, (truth, error)) in zip(COLOURS, found.spectra.items(), strict=False):
        for kind, energy, line in (("truth", truth, "-"), ("error", error, "--")):
            label = label_text(f"{name}: {kind}", 20)
            axes.plot(found.wavenumbers, energy, line, color=colour, label=label)
    style.value_axis(axes, "x", found.wavenumbers)
    style.value_axis(axes, "y", list(found.spectra.values()))
    return finish(axes, 4)


def draw_seams(found: ErrorAnalysis) -> Figure:
    axes = chart("position, as a share of the domain", "jump of the relative error")
    for colour, (axis, jumps) in zip(COLOURS, reversed(found.jumps.items()), strict=False):
        places = np.arange(1, len(jumps) + 1) / found.cells(axis)
        axes.plot(places, jumps, color=colour, lw=1.2, label=f"along {axis}")
    for border in range(1, found.patches):
        label = "patch border" if border == 1 else None
        axes.axvline(border / found.patches, color=GREY, ls=":", lw=1, label=label, zorder=1)
    axes.set(xlim=(0, 1), ylim=(0, None))
    axes.grid(False, axis="x")
    return finish(axes, 4)
