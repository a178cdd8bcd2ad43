"""The report's sections on the predicted flows of a run or an ensemble."""

import math

from hpc_train.problems.steady.painter import ERROR_PERCENTILE, paint_flow, scales_of
from hpc_train.problems.steady.report import error_plots, flow_plots
from hpc_train.runfiles.run import Run
from hpc_train.runfiles.sample_scores import PICKS, SampleScores
from hpc_train.util.plotting.sections import ERRORS_TITLE, Plot, Section
from hpc_train.util.plotting.style import counted, number

_CLEAR_SEAM = 2.0


def flow_sections(run: Run) -> list[Section]:
    if not (scored := next(iter(run.scored.values()), None)):
        return []
    return [_fields(scored), _errors(scored, run.levels)]


def _fields(scored: SampleScores) -> Section:
    # Among few samples, one may be picked twice. It then goes by the later name.
    picks = {scored.shot(pick): pick for pick in PICKS}
    shots = sorted(picks, key=lambda shot: ("median", "worst", "best").index(picks[shot]))
    files = scored.predictions
    flows = [flow_plots.read_flow(files, shot) for shot in shots]
    scales = scales_of(flows, files.targets[: flow_plots.MOST_TARGETS])
    text = (
        "The samples share their colour scales, except where a field would look flat on them. The "
        f"error is prediction minus truth, and its scale holds {ERROR_PERCENTILE}% of the cells."
    )
    if files.is_masked:
        text += " Solids are grey."
    if len(files.grid) == 3:
        text += " Streamlines follow the velocity within a slice."
    if len(files.targets) > flow_plots.MOST_TARGETS:
        text += f" The first {flow_plots.MOST_TARGETS} targets are shown."
    fields, profiles = [], []
    for shot, flow in zip(shots, flows, strict=True):
        pick, error = picks[shot], number(scored.error(shot), scored.metric)
        title = f"The {pick} {scored.split} sample: {shot}, {error}"
        fields.append(Plot(f"fields_{pick}", title, paint_flow(flow, scales)))
        kind = "Wake profiles" if flow.velocity and flow.solid.any() else "Profiles"
        caption = "Broad lines are the truth, dashed ones the prediction."
        figure = flow_plots.draw_profiles(flow)
        profiles.append(Plot(f"profiles_{pick}", f"{kind}: {pick} sample", figure, caption))
    return Section("Flow fields", text, fields + profiles)


def _errors(scored: SampleScores, levels: int) -> Section:
    found = error_plots.analyse_errors(scored, levels)
    basis = f"From {counted(found.samples, f'{scored.split} sample')}"
    caption = f"Detail is lost where the error reaches the truth. {basis}, with a Hann window."
    spectrum = Plot("spectrum", "Error spectrum", error_plots.draw_spectrum(found), caption)
    section = Section(ERRORS_TITLE, plots=[spectrum])
    if math.isfinite(found.seam_ratio):
        caption = (
            f"The error's RMS jump from cell to cell is {found.seam_ratio:.2f} times as large at "
            f"the patches' borders as beside them. {basis}."
        )
        section.plots.append(Plot("seams", "Seams", error_plots.draw_seams(found), caption))
    if found.seam_ratio > _CLEAR_SEAM:
        section.findings.append(
            f"Seams show: the error jumps {found.seam_ratio:.1f} times as much at the patches' "
            "borders as beside them."
        )
    return section
