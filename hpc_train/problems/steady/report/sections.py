"""The sections that rest on prediction files, for a run or an ensemble."""

import math

from hpc_train.problems.steady.report import error_plots as errors
from hpc_train.problems.steady.report import flow_plots as flows
from hpc_train.problems.steady.report.samples import PICKS, read_sample, shot_of
from hpc_train.runfiles.headline import explanations
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.run import Run
from hpc_train.runfiles.sample_scores import Scored
from hpc_train.util.plotting.sections import Plot, Section, Table
from hpc_train.util.plotting.style import counted, number

_WORST = 10
_CLEAR_SEAM = 2.0


def flow_sections(run: Run) -> list[Section]:
    if not (scored := next(iter(run.scored.values()), None)):
        return []
    found = errors.survey(scored, run.levels)
    section = _errors(run, scored, found)
    if found.seam_ratio > _CLEAR_SEAM:
        section.findings.append(
            f"Seams show: the error steps {found.seam_ratio:.1f} times as much at the patches' "
            "borders as beside them."
        )
    return [_fields(scored), section]


def _fields(scored: Scored) -> Section:
    # With few samples one may be both; "worst" then tells the most.
    picks = {shot_of(scored, pick): pick for pick in PICKS}
    order = sorted(picks.values(), key=("median", "worst", "best").index)
    samples = {pick: read_sample(scored, pick) for pick in order}
    scales = flows.shared_scales(list(samples.values()))
    text = (
        "The samples share their colour scales. The error is prediction minus truth, and its scale "
        f"holds {flows.ERROR_PERCENTILE}% of the cells."
    )
    text += " Solids are grey." * scored.predictions.is_masked
    text += " Streamlines follow the velocity within a slice." * (len(scored.predictions.grid) == 3)
    if len(scored.predictions.targets) > flows.MOST_TARGETS:
        text += f" The first {flows.MOST_TARGETS} targets are shown."
    plots = [
        Plot(
            f"fields_{pick}",
            f"The {pick} {scored.split} sample: {own.shot}, {number(own.error, HEADLINE)}",
            flows.draw_sample(own, scales),
        )
        for pick, own in samples.items()
    ]
    plots += [
        Plot(
            f"profiles_{pick}",
            f"{'Wake profiles' if own.velocity and own.solid.any() else 'Profiles'}: {pick} sample",
            flows.draw_profiles(own),
            "Broad lines are the truth, dashed ones the prediction.",
        )
        for pick, own in samples.items()
    ]
    return Section("Flow fields", text, plots)


def _errors(run: Run, scored: Scored, found: errors.Survey) -> Section:
    basis = f"From {counted(found.samples, f'{scored.split} sample')}"
    plots = [
        Plot(
            "error_distribution",
            "Error distribution",
            errors.draw_distribution({name: own.errors for name, own in run.scored.items()}),
            f"The {scored.split} errors lie between {number(scored.errors[0], HEADLINE)} and "
            f"{number(scored.errors[-1], HEADLINE)}.",
        ),
        Plot(
            "spectrum",
            "Error spectrum",
            errors.draw_spectrum(found),
            f"Detail is lost where the error reaches the truth. {basis}, with a Hann window.",
        ),
    ]
    if math.isfinite(found.seam_ratio):
        caption = (
            f"The error's RMS step from cell to cell is {found.seam_ratio:.2f} times as large at "
            f"the patches' borders as beside them. {basis}."
        )
        plots.append(Plot("seams", "Seams", errors.draw_seams(found), caption))
    names = run.errors_first(scored.scores[scored.ranked[0]])
    rows = [
        [shot, *(number(scored.scores[shot][name], name) for name in names)]
        for shot in scored.ranked[::-1][:_WORST]
    ]
    worst = Table(
        "worst",
        f"The worst {scored.split} samples",
        ["shot", *names],
        rows,
        note=" ".join(explanations(names)),
    )
    return Section("Errors", "", plots, [worst])
