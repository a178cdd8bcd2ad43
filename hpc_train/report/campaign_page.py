"""The page of a campaign, which need not have finished: its own sections, then its latest run's."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from hpc_train.report import campaign_plots
from hpc_train.report.campaign_plots import MOST_PAIRED, MOST_PANELS, WORST
from hpc_train.report.page import Page, Tile, as_text, table_of
from hpc_train.report.run_page import run_page
from hpc_train.runfiles.campaign import Campaign, CaseEntry
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.run import Run
from hpc_train.runfiles.solver_case import log_tail, read_case_record
from hpc_train.util.errors import InputError
from hpc_train.util.plotting.sections import Plot, Section, Table
from hpc_train.util.plotting.style import counted, duration, number

_PROGRESS = "Error against solver runs"
_MOST_LOGS, _LOG_LINES = 20, 8
_MOST_CASES = 1000  # In a table. cases.csv has them all.


def campaign_page(campaign: Campaign, run: Run | None) -> Page:
    """`run` is that of the latest round."""
    page = run_page(run) if run else Page("", "", "", [], [])
    cases = campaign.cases()
    states = Counter(case.state for case in cases)
    runs, trained = states["solved"] + states["failed"], campaign.trained_rounds()
    parts = ["Campaign", counted(len(trained), "round"), campaign.settings.get("strategy")]
    page.title = campaign.root.resolve().name
    page.subtitle = " · ".join(filter(None, [*parts, page.subtitle]))
    page.verdict = f"{_standing(campaign, runs)} {page.verdict}".strip()
    page.tiles = [tile for tile in page.tiles if "error" in tile.label + tile.detail]
    if trained and (worst := trained[-1].errors.get(WORST)) is not None:
        page.tiles.insert(1, Tile("Worst validation case", number(worst, HEADLINE), HEADLINE))
    most = f"of at most {campaign.settings.get('max_cases')}"
    page.tiles += [
        Tile("Solver runs", f"{runs:,}", f"{most}; {states['failed'] or 'none'} failed"),
        Tile("Solver time", duration(sum(case.seconds for case in cases)), "of all cases"),
    ]
    # A campaign removes these, since each round's would be a copy of the data set.
    page.notes = [note for note in page.notes if "predictions_train_" not in note]
    failed = _failed(campaign)
    page.findings[:0] = failed.findings
    page.sections[:0] = [_progress(campaign), _cases(campaign), failed]
    return page


def compared_progress(campaigns: Mapping[str, Campaign]) -> Section:
    """For a page that compares runs, some of which are the latest of these campaigns."""
    section = Section("Campaigns")
    for metric, title in ((HEADLINE, _PROGRESS), (WORST, "The worst validation case")):
        if any(metric in own.errors for each in campaigns.values() for own in each.rounds):
            figure = campaign_plots.draw_progress_of_several(campaigns, metric)
            section.plots.append(Plot(f"progress_{metric}", title, figure))
    held_out = [[case.values for case in own.solved("validation")] for own in campaigns.values()]
    if any(own != held_out[0] for own in held_out):
        section.text = "Their validation cases differ, so their errors compare only roughly."
    return section


def _standing(campaign: Campaign, runs: int) -> str:
    if campaign.halted:
        return f"{campaign.halted.rstrip('.')}."
    so_far = counted(runs, "solver run")
    if campaign.finished:
        return f"The campaign {campaign.finished}, after {so_far}."
    if not (trained := campaign.trained_rounds()):
        return f"The campaign has had {so_far}, and has no model yet."
    return (
        f"The campaign is unfinished, after {so_far}. The model is of round {trained[-1].number}."
    )


def _progress(campaign: Campaign) -> Section:
    section, trained = Section("Progress"), campaign.trained_rounds()
    wanted = dict.fromkeys((HEADLINE, WORST, "Cd_error", campaign.settings.get("target_metric")))
    names = [name for name in wanted if name and any(name in own.errors for own in trained)]
    if names:
        count = counted(len(campaign.solved("validation")), "validation case")
        caption = f"On the {count}, after each round. The runs include those and any that failed."
        figure = campaign_plots.draw_progress(campaign, names)
        section.plots.append(Plot("progress", _PROGRESS, figure, caption))
    elif trained:
        section.text = "The campaign has no validation case, so its error is unknown."
    rows = [
        {
            "round": own.number,
            "solver runs": own.solver_runs,
            "training cases": len(campaign.solved("train", own.number)),
            "failed": sum(case.state == "failed" for case in own.cases),
            "solver time": duration(sum(case.seconds for case in own.cases)),
        }
        | {name: number(own.errors.get(name), name.removeprefix("worst_")) for name in names}
        for own in trained
    ]
    section.tables += [table_of("rounds", "Rounds", rows)] if rows else []
    return section


def _cases(campaign: Campaign) -> Section:
    section, every = Section("Cases"), campaign_plots.varied(campaign)
    names, cases = every[:MOST_PANELS], [*campaign.existing, *campaign.cases()]
    if every != names:
        section.text = f"The plots show the first {len(names)} of the {len(every)} parameters."
    if names and cases:
        is_paired = 1 < len(names) <= MOST_PAIRED
        draw = campaign_plots.draw_pairs if is_paired else campaign_plots.draw_by_round
        section.plots.append(Plot("cases", "Where the cases lie", draw(campaign, names)))
    if names and any(case.error is not None and case.values for case in cases):
        caption = "Only the validation cases show the error to expect on a new case."
        figure = campaign_plots.draw_errors(campaign, names)
        section.plots.append(Plot("case_errors", "Each case's error", figure, caption))
    rows = [
        {"case": case.name, "round": own.number, "split": case.split, "state": case.state}
        | _values(campaign, case)
        | {"solver time": duration(case.seconds), HEADLINE: number(case.error, HEADLINE)}
        for own in campaign.rounds
        for case in own.cases
    ]
    note = f"cases.csv has all {len(rows):,}." if rows[_MOST_CASES:] else ""
    settings = [[f"cases: {name}", as_text(own)] for name, own in campaign.ranges.items()]
    settings += [[f"solver: {name}", as_text(own)] for name, own in campaign.solver.items()]
    settings += [[name, as_text(own)] for name, own in campaign.settings.items()]
    section.tables = [
        table_of("all_cases", "All cases", rows[:_MOST_CASES], is_folded=True, note=note),
        Table("campaign", "The campaign's settings", ["key", "value"], settings, True, True),
    ]
    return section


def _values(campaign: Campaign, case: CaseEntry) -> dict[str, object]:
    """A no-break space keeps a parameter from taking the place of a column of the same name."""
    return {f"{name}\N{NO-BREAK SPACE}": case.values.get(name) for name in campaign.ranges}


def _failed(campaign: Campaign) -> Section:
    section = Section("Failed cases")
    failed = [
        (own, case) for own in campaign.rounds for case in own.cases if case.state == "failed"
    ]
    if not failed:
        return section
    reason, count = Counter(case.reason for _, case in failed).most_common(1)[0]
    which = f"The reason for {count}" if count > 1 else failed[0][1].name
    section.findings = [f"{counted(len(failed), 'case')} failed. {which}: {reason}"]
    section.text = "They are in no data set, so the model may be wrong near them."
    rows = [
        {
            "case": case.name,
            "round": own.number,
            "parameters": ", ".join(f"{name} {value:.4g}" for name, value in case.values.items()),
            "reason": case.reason.replace("`", ""),
        }
        for own, case in failed[:_MOST_CASES]
    ]
    logs = []
    for _, case in failed[:_MOST_LOGS]:
        with suppress(InputError):  # The user may have removed the case's folder.
            log = (folder := campaign.cases_dir / case.name) / read_case_record(folder).log
            if log.resolve().is_relative_to(folder.resolve()) and (
                end := log_tail(log, _LOG_LINES)
            ):
                logs.append([f"cases/{case.name}/{log.name}", end])
    section.tables = [
        table_of("failed", "Reasons", rows, is_text=True),
        Table("logs", "The ends of their logs", ["log", "last lines"], logs, True, True),
    ]
    return section
