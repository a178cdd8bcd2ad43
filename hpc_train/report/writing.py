"""Choosing the page for some folders, and writing it with its figures and scores."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from hpc_train.distributed.console import say
from hpc_train.report.campaign_page import campaign_page, compared_progress
from hpc_train.report.comparison_page import comparison_page
from hpc_train.report.optimisation_page import optimisation_page
from hpc_train.report.page import Page
from hpc_train.report.run_page import run_page
from hpc_train.report.study_page import study_page, study_runs
from hpc_train.runfiles.campaign import Campaign, is_campaign
from hpc_train.runfiles.headline import explanations
from hpc_train.runfiles.optimisation import is_optimisation
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.predictions import find_inference
from hpc_train.runfiles.run import Run
from hpc_train.studies.study import Study, is_study
from hpc_train.util.atomic import make_folder, write_atomic
from hpc_train.util.csv_files import write_csv
from hpc_train.util.errors import InputError
from hpc_train.util.plotting.style import house_style, save_figure

MOST_RUNS = 40  # As many as the plots have line styles.


def write_report(
    folders: Sequence[Path],
    out: Path | None = None,
    figures: Path | None = None,
    scores: Path | None = None,
) -> None:
    folders = list({f.resolve(): RunPaths.containing(f).root for f in folders}.values())
    study = Study.read(folders[0]) if len(folders) == 1 and is_study(folders[0]) else None
    campaigns = {folder: Campaign.read(folder) for folder in filter(is_campaign, folders)}
    campaign = campaigns.get(folders[0]) if len(folders) == 1 else None
    optimised = [folder for folder in folders if is_optimisation(folder)]
    if optimised and (len(folders) > 1 or scores):
        raise InputError(f"{optimised[0]} is of `optimise`. Report it alone, and without --scores.")
    if optimised:
        runs = []
    elif campaign:
        runs = [Run(campaign.latest_run())] if campaign.trained_rounds() else []
    else:
        runs = study_runs(study) if study else _runs(folders, campaigns)
    out = out or (folders[0] if len(folders) == 1 else Path())
    out = out / "report.html" if out.is_dir() else out
    _check_name("--out", out, ".html", ".htm")
    if scores:
        _check_name("--scores", scores, ".csv")
        joint = [Run(study.root, "ensemble")] if study and find_inference(study.root) else []
        rows = _sample_scores(joint + runs)
    for folder in (out.parent, figures, scores and scores.parent):
        if folder:
            make_folder(folder)

    with house_style(), warnings.catch_warnings():
        # The page's own text shows any script; a plot's font may lack some.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        if study:
            page = study_page(study, runs)
        elif optimised:
            page = optimisation_page(optimised[0])
        elif campaign:
            page = campaign_page(campaign, next(iter(runs), None))
        else:
            page = run_page(runs[0]) if len(runs) == 1 else comparison_page(runs)
            pairs = zip(runs, folders, strict=True)
            if named := {run.name: campaigns[own] for run, own in pairs if own in campaigns}:
                page.sections.insert(0, compared_progress(named))
        write_atomic(out, page.html().encode(errors="replace"))
        for line in (page.verdict, *page.findings, *page.notes):
            say(line)
        if figures:
            _save_figures(page, figures)
    if scores:
        write_csv(scores, rows)
        say(f"Scores: {scores}")
        for line in explanations(name for row in rows for name in row):
            say(line)
    say(f"Report: {out}")


def _runs(folders: Sequence[Path], campaigns: Mapping[Path, Campaign]) -> list[Run]:
    """A campaign stands for its latest run."""
    if len(folders) > MOST_RUNS:
        raise InputError(f"A report compares at most {MOST_RUNS} runs, not {len(folders)}.")
    if study := next(filter(is_study, folders), None):
        raise InputError(
            f"{study} is a study, with a page of its own. Report it alone, or name its members."
        )
    paths = [Path(os.path.abspath(folder)) for folder in folders]
    names = [path.name for path in paths]
    if len(set(names)) < len(names):
        names = [str(path.relative_to(os.path.commonpath(paths))) for path in paths]
    folders = [campaigns[own].latest_run() if own in campaigns else own for own in folders]
    return [Run(folder, name) for folder, name in zip(folders, names, strict=True)]


def _check_name(option: str, path: Path, *endings: str) -> None:
    if path.suffix.lower() not in endings or path.is_dir():
        raise InputError(f"{option} must name a file that ends in {endings[0]}, and is {path}.")


def _sample_scores(runs: Sequence[Run]) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = [
        {"run": run.name, "split": split, "shot": shot, **scored.scores[shot]}
        for run in runs
        for split, scored in run.predicted.items()
        if any(math.isfinite(value) for own in scored.scores.values() for value in own.values())
        for shot in sorted(scored.scores)
    ]
    if not rows:
        raise InputError("--scores needs prediction files. `hpc-train infer` writes them.")
    return rows


def _save_figures(page: Page, folder: Path) -> None:
    for plot in page.plots():
        for kind in ("png", "pdf"):
            save_figure(plot.figure, folder / f"{plot.name}.{kind}", dpi=200)
    say(f"Figures: {folder}")
