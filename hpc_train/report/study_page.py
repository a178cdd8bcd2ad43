"""The page of a study, which need not have finished."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from hpc_train.problems.rollouts.report.by_step import runs_by_step
from hpc_train.report import rollout_verdict, study_plots
from hpc_train.report.comparison_page import learning_plots
from hpc_train.report.findings import accuracy
from hpc_train.report.page import Page, Tile, as_text
from hpc_train.report.run_page import old_score_notes, scores_table
from hpc_train.report.sample_errors import WORST_LISTED, add_problem_sections, draw_distribution
from hpc_train.report.verdict import (
    NO_VERDICT,
    baseline_tiles,
    by_quantity,
    failures,
    mean_of_all,
    quantities_table,
    quantity_errors,
    score_tiles,
    verdict,
)
from hpc_train.runfiles.ensemble import NOMINAL, Ensemble
from hpc_train.runfiles.headline import REL_L2, REL_L2_CAVEAT, beats, rel_l2_misleads
from hpc_train.runfiles.names import BLOWN_UP, HEADLINE
from hpc_train.runfiles.paths import SPLITS
from hpc_train.runfiles.run import ERROR, Run, label_of, of_split, without_split
from hpc_train.studies.member import members
from hpc_train.studies.study import Study
from hpc_train.studies.summary import STATISTICS, Summary, gather, statistics_of
from hpc_train.util.errors import InputError
from hpc_train.util.plotting.sections import Plot, Section, Table
from hpc_train.util.plotting.style import counted, duration, number

_KINDS = {"cv": "Cross-validation", "repeat": "Repeats", "ensemble": "Ensemble", "search": "Search"}
_MOST_CURVES = 20
_MOST_OPTIONS = 12


def study_runs(study: Study) -> list[Run]:
    """The members that have begun."""
    runs = []
    for member in members(study):
        with suppress(InputError):
            runs.append(run := Run(member.paths.root))
            run.prefers_whole_rollouts = False  # The study's tables have what training recorded.
    return runs


def study_page(study: Study, runs: Sequence[Run]) -> Page:
    summary = gather(study)
    names = {row["member"] for row in summary.rows if row["state"] == "finished"}
    finished = [run for run in runs if run.name in names]
    if summary.is_misleading and study.kind != "search":
        summary = _rescored(summary, finished)
    rows = summary.rows[: study.size]
    label = label_of(without_split(summary.scores[0]))
    states = Counter(str(row["state"]) for row in rows)
    subtitle = f"{_KINDS[study.kind]} · {counted(study.size, study.prefix)}"
    page = Page(study.root.resolve().name, subtitle, "No member has finished yet.", [], [])
    page.findings = [
        f"{row['member']} is {row['state']}: {row['cause']}" for row in rows if row["cause"]
    ]
    shown = sorted(runs, key=lambda run: run.name != summary.best)[:_MOST_CURVES]
    shown.sort(key=lambda run: run.name)
    if study.kind == "search":
        _add_search(page, summary, label, runs)
    else:
        _add_spread(page, summary, label, finished)
    if study.kind == "cv":
        _add_out_of_fold(page, finished)
    if summary.ensemble:
        _add_ensemble(page, summary, summary.ensemble)
    if any(run.has_rollouts for run in finished):
        _add_rollouts(page, summary, finished)
    others = ", ".join(f"{n} {state}" for state, n in states.items() if state != "finished")
    page.tiles += [
        Tile("Finished", f"{states['finished']} of {study.size}", others),
        Tile("Time", duration(sum(float(row["seconds"] or 0) for row in rows)), "of all members"),
    ]
    text = f"The curves are of {len(shown)} members." if len(runs) > len(shown) else ""
    tables = _tables(summary, label, misleads=any(rel_l2_misleads(run.targets) for run in runs))
    page.sections.append(Section("Members", text, learning_plots(shown), tables))
    page.notes += [f"{run.name}: {fault}" for run in runs for fault in run.faults]
    page.notes += [text for run in finished for text in old_score_notes(run)]
    page.notes = list(dict.fromkeys(page.notes))
    return page


def _rescored(summary: Summary, finished: Sequence[Run]) -> Summary:
    """A study under `score_revision` 1, with the `rel_error` of its members' predictions."""
    if not finished or any(run.is_misleading for run in finished):
        return summary
    scores = {of_split(ERROR, split): split for split in SPLITS}
    known = {run.name: {n: run.score(split) for n, split in scores.items()} for run in finished}
    rows = [row | known.get(str(row["member"]), dict.fromkeys(scores)) for row in summary.rows]
    statistics = statistics_of(summary.study, rows, list(scores))
    return replace(
        summary, rows=rows, scores=list(scores), statistics=statistics, is_misleading=False
    )


def _tables(summary: Summary, label: str, *, misleads: bool) -> list[Table]:
    def cell(name: str, value: Any) -> str:
        if name in summary.scores:
            return number(value, label)
        if name.startswith((REL_L2, HEADLINE, BLOWN_UP)):
            return number(value, name)
        return duration(value) if name == "seconds" else as_text(value)

    names = [n for n in summary.columns if any(row[n] is not None for row in summary.rows)]
    names = [name for name in names if name != "cause"]
    rows = [[cell(name, row[name]) for name in names] for row in summary.rows]
    options = [[name, as_text(value)] for name, value in summary.study.options.items()]
    options += [[f"search: {name}", as_text(own)] for name, own in summary.study.space.items()]
    note = REL_L2_CAVEAT if misleads else ""
    return [
        Table("members", "Each member's best weights", names, rows, len(rows) > 50, note=note),
        Table("options", "Options", ["option", "value"], options, True, is_text=True),
    ]


def _add_spread(page: Page, summary: Summary, label: str, runs: Sequence[Run]) -> None:
    """Add the mean score of the finished members, `runs`, and its spread among them."""
    if not summary.statistics:
        return
    splits = dict(zip(summary.scores, SPLITS, strict=True))
    score, own = list(summary.statistics.items())[-1]
    split = splits[score]
    # The statistics leave out the members whose rollouts blew up.
    unstable = {row["member"] for row in summary.rows if row.get(f"{BLOWN_UP}_{split}")}
    runs = [run for run in runs if run.name not in unstable]
    name = "held-out" if summary.study.kind == "cv" and split == "test" else split
    mean, count = number(own["mean"], label), counted(int(own["count"]), summary.study.prefix)
    page.verdict = f"The {name} {label} is {mean}, as the mean of {count}."
    page.tiles = [Tile(f"{name.capitalize()} {label}", mean, f"mean of {count}")]
    baseline = None if summary.is_misleading else mean_of_all([r.baseline(split) for r in runs])
    # The baseline is that of the relative error, also in a study that is scored by a force.
    judged, error = label, own["mean"]
    if is_other := label != HEADLINE and {run.metric for run in runs} == {ERROR}:
        judged, error = HEADLINE, mean_of_all([run.score(split) for run in runs]) or math.nan
        page.tiles.append(Tile(f"{name.capitalize()} {judged}", number(error, judged)))
    page.tiles += baseline_tiles(runs, split) if baseline else []
    has_rollouts = any(run.has_rollouts for run in runs)
    # Where several quantities have baselines, `failures` names those that fail.
    is_judged_whole = has_rollouts or len(quantity_errors(runs, split)) < 2
    if baseline and not beats(error, baseline) and is_judged_whole:
        rival = "persistence" if has_rollouts else "the mean training field"
        page.findings.append(
            f"On average, the members do no better than {rival}: their {name} "
            f"{judged} is {number(error, judged)}, against {number(baseline, judged)}."
        )
    if own["count"] > 1:
        interval = f"{number(own['ci95_low'], label)} to {number(own['ci95_high'], label)}"
        page.verdict += f" Its 95% interval is {interval}."
        page.tiles.append(Tile("Standard deviation", number(own["std"], label), "among members"))
    rows = [
        [splits[score], str(own["count"]), *(number(own[key], label) for key in STATISTICS[1:])]
        for score, own in summary.statistics.items()
    ]
    header = ["split", "members", "mean", "deviation", "95% from", "to"]
    figure = study_plots.draw_members(summary, label)
    caption = "Solid lines are their means, and bands the means' 95% intervals."
    if summary.ensemble:
        caption += " Dashed lines are the ensemble's."
    plot = Plot("spread", "Finished members", figure, caption)
    table = Table("statistics", f"Statistics of {label}", header, rows)
    page.sections.append(section := Section("Spread", "", [plot], [table]))
    if summary.is_misleading:
        page.verdict += f" {NO_VERDICT}"
    else:
        if is_other:
            page.verdict += f" Their {judged} is {number(error, judged)}."
        page.verdict += by_quantity(runs, split)
        page.findings += failures(runs, split, "the members do on average")
        section.tables.append(quantities_table(runs, split))


def _add_rollouts(page: Page, summary: Summary, finished: Sequence[Run]) -> None:
    page.verdict += " The scores are of the rollouts that were scored during training."
    shares = [f"{BLOWN_UP}_{split}" for split in SPLITS]
    if unstable := sum(any(map(row.get, shares)) for row in summary.rows):
        count = counted(len(finished), summary.study.prefix)
        page.verdict = f"Rollouts blew up in {unstable} of {count}. {page.verdict}"
    if summary.study.kind != "search":  # Its page has the findings on the best trial.
        named = (run for run in finished if any(own.blown_up for own in run.predicted.values()))
        page.findings += [
            f"{r.name}: {text}" for r in named for text in rollout_verdict.blow_ups(r)
        ]
        page.sections.append(runs_by_step(finished[:_MOST_CURVES]))


def _add_out_of_fold(page: Page, finished: Sequence[Run]) -> None:
    folds = {run.name: run.scored["test"] for run in finished if "test" in run.scored}
    if not folds:
        return
    caption = "Each sample is scored by the one member that did not see it."
    figure = draw_distribution(folds, pooled="all folds" if len(folds) > _MOST_CURVES else "")
    metric = next(iter(folds.values())).metric
    every = [(own.error(shot), shot, fold) for fold, own in folds.items() for shot in own.ranked]
    worst = sorted(every, reverse=True)[:WORST_LISTED]
    rows = [[shot, fold, number(error, metric)] for error, shot, fold in worst]
    section = page.sections[-1]
    section.plots.append(Plot("out_of_fold", "Out-of-fold errors", figure, caption))
    section.tables.append(Table("worst", "The worst samples", ["shot", "fold", metric], rows))


def _add_ensemble(page: Page, summary: Summary, ensemble: Ensemble) -> None:
    caption = (
        f"The spread is scaled so that the {NOMINAL:.0%} interval is right on validation. Above "
        "the diagonal, intervals are wider than they need be."
    )
    figure = study_plots.draw_calibration(ensemble.coverages)
    section = Section("Uncertainty", plots=[Plot("calibration", "Calibration", figure, caption)])
    page.sections.append(section)
    if summary.rows[-1]["state"] == "partial":
        page.notes.append(f"The ensemble consists of {', '.join(ensemble.members)}.")
    try:
        run = Run(summary.study.root)
    except InputError:
        page.notes.append("The ensemble's predictions are missing. `hpc-train infer` writes them.")
        return
    if split := run.verdict_split:
        name, page.verdict = of_split(run.headline, split), verdict(run)
        if alone := summary.statistics.get(name):
            page.verdict += f" A single member averages {number(alone['mean'], name)}."
        page.findings += failures([run], split, "the ensemble does")
        coverage = number(run.score(split, "coverage_{split}"), "coverage")
        page.tiles = score_tiles(run)
        page.tiles.append(Tile("Coverage", coverage, f"of the {NOMINAL:.0%} interval"))
        section.tables.append(scores_table(run))
        name = name if name in ensemble.scores else f"{REL_L2}_{split}"
        if not math.isclose(run.best.get(name, 0), ensemble.scores.get(name, np.nan), rel_tol=1e-5):
            page.notes.append(
                f"The ensemble's {split} predictions, and so the verdict, are from a later "
                "`hpc-train infer` on other samples than the members' scores."
            )
    if run.scored:
        caption = "Where the points rise together, the spread tells which samples to distrust."
        figure = study_plots.draw_spread(run.scored)
        section.plots.append(Plot("spread_and_error", "Spread and error", figure, caption))
    add_problem_sections(page, run)
    page.notes += run.faults + old_score_notes(run)


def _add_search(page: Page, summary: Summary, label: str, runs: Sequence[Run]) -> None:
    study, score = summary.study, summary.scores[1]
    if not any(row[score] is not None for row in summary.rows):
        return
    sign = next(member for member in members(study) if member.status()).notes().sign
    history = Plot("search", "Search history", study_plots.draw_search(summary, label, sign))
    section = Section("Search", plots=[history])
    page.sections.append(section)
    if importance := _importance(study.root / "summary.nc"):
        figure = study_plots.draw_importance(importance)
        caption = "By PED-ANOVA, as of the last `hpc-train study summary`."
        section.plots.append(Plot("importance", "Parameter importance", figure, caption))
    else:
        section.text = "After five trials, `hpc-train study summary` adds the options' importance."
    options = sorted(study.space, key=lambda name: -importance.get(name, 0))[:_MOST_OPTIONS]
    section.plots += [
        Plot(f"option_{place}", name, study_plots.draw_search(summary, label, sign, name))
        for place, name in enumerate(options)
    ]
    if best := next((run for run in runs if run.name == summary.best), None):
        value = number(best.best.get(score), label)
        page.verdict = f"{best.name} is the best trial, with a validation {label} of {value}."
        page.tiles = [Tile(f"Validation {label}", value, best.name)]
        if best.verdict_split == "test":
            page.tiles += score_tiles(best)
        if summary.is_misleading:
            page.verdict += f" {REL_L2_CAVEAT}"
        if best.is_misleading:
            page.verdict += " Run `hpc-train infer` on that trial to judge each quantity."
        elif best.metric != best.headline:
            page.verdict += f" {verdict(best)}"
        else:
            if best.metric == ERROR and label != HEADLINE:  # The search has minimised a force.
                page.verdict += f" Its {HEADLINE} is {number(best.score('validation'), HEADLINE)}."
            page.verdict += by_quantity([best], "validation")
        page.findings += [f"{best.name}: {text}" for text in accuracy(best)]
        row = next(row for row in summary.rows if row["member"] == best.name)
        values = [[name, as_text(row[name])] for name in study.space]
        section.tables = [Table("best", "The best trial", ["option", "value"], values)]


def _importance(path: Path) -> dict[str, float]:
    with suppress(OSError, RuntimeError, IndexError), netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        return dict(zip(file["option"][:], file["importance"][:].tolist(), strict=True))
    return {}
