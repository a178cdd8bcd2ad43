"""Writing a study's results: the summary, and out-of-fold scores, ensemble or best options."""

import csv
import math
from typing import Any

import numpy as np

from hpc_train.config.jobfile import write_yaml
from hpc_train.distributed.console import say
from hpc_train.runfiles.headline import REL_L2, explanations
from hpc_train.runfiles.names import HEADLINE, attributes_of
from hpc_train.runfiles.predictions import Predictions
from hpc_train.runs.resume import PER_START
from hpc_train.studies.ensemble import calibrate
from hpc_train.studies.member import Member, members
from hpc_train.studies.study import Study
from hpc_train.studies.summary import STATISTICS, Row, Summary, gather, statistics_of
from hpc_train.util.csv_files import write_csv
from hpc_train.util.netcdf import Attribute, add_variable, new_netcdf


def conclude(study: Study) -> Summary:
    """Write the results of the members that have finished, even if others have not."""
    finished = [member for member in members(study) if member.state() == "finished"]
    if study.kind == "ensemble" and len(finished) > 1:
        calibrate(study.root, finished)
    summary = gather(study)
    held_out: list[Row] = []
    importance: dict[str, float] = {}
    if study.kind == "cv" and finished:
        held_out = out_of_fold(finished)
        write_csv(study.root / "out_of_fold.csv", held_out)
    if study.kind == "search" and summary.best:
        from hpc_train.studies import search

        _write_best(next(member for member in finished if member.name == summary.best))
        importance = search.importance(study)
    write_csv(study.root / "summary.csv", summary.rows)
    _write_netcdf(summary, held_out, importance)
    return summary


def say_files(study: Study) -> None:
    names = ("summary.csv", "summary.nc", "out_of_fold.csv", "best.yaml", "inference")
    say(f"In {study.root}: {', '.join(n for n in names if (study.root / n).exists())}.")
    if (path := study.root / "out_of_fold.csv").exists():
        with path.open(encoding="utf-8", newline="") as file:
            for line in explanations(next(csv.reader(file), ())):
                say(f"In {path.name}, {line}")


def out_of_fold(finished: list[Member]) -> list[Row]:
    """Each sample's scores, from the fold that held it out."""
    rows: list[Row] = []
    for member in finished:
        scores = Predictions(member.inference(), "test").scores()
        rows += [{"shot": shot, "fold": member.number, **own} for shot, own in scores.items()]
    # Folds that finished before an upgrade lack the newer scores.
    blank = dict.fromkeys(name for row in rows for name in row)
    return sorted((blank | row for row in rows), key=lambda row: str(row["shot"]))


def _write_best(best: Member) -> None:
    """Write the best trial's options, without its folder, so that `train` starts a new run."""
    study = best.study
    values = {k: v for k, v in best.options().items() if k not in {*PER_START, "run_dir"}}
    values |= {"ranks": study.ranks} if study.ranks > 1 else {}
    write_yaml(study.root / "best.yaml", values | ({"slurm": study.slurm} if study.slurm else {}))


def _write_netcdf(summary: Summary, held_out: list[Row], importance: dict[str, float]) -> None:
    study = summary.study
    attributes: dict[str, Attribute] = {"kind": study.kind, "best_member": summary.best or ""}
    if summary.ensemble:
        attributes |= {f"ensemble_{k}": v for k, v in summary.ensemble.scores.items()}
    errors = (f"{REL_L2}_", f"{HEADLINE}_")
    scores = [n for n in summary.rows[0] if n in summary.scores or n.startswith(errors)]
    statistics = statistics_of(study, summary.rows, scores)
    tables: dict[str, list[Row]] = {
        "member": summary.rows,
        "statistic": [
            {"statistic": key} | {f"statistics_{k}": v[key] for k, v in statistics.items()}
            for key in STATISTICS
        ],
        "shot": [
            {k if k == "shot" else f"out_of_fold_{k}": v for k, v in row.items()}
            for row in held_out
        ],
        "option": [{"option": name, "importance": share} for name, share in importance.items()],
    }
    with new_netcdf(study.root / "summary.nc", attributes) as file:
        for axis, rows in tables.items():
            for name in rows[0] if rows else ():
                column = _column([row[name] for row in rows], is_score=name in scores)
                plain = name.removeprefix("statistics_").removeprefix("out_of_fold_")
                own = {} if column.dtype == object else attributes_of(plain)
                add_variable(file, name.replace("/", "_"), (axis,), column, **own)


def _column(values: list[Any], *, is_score: bool) -> Any:
    if not is_score and any(isinstance(value, str) for value in values):
        return np.array(["" if value is None else str(value) for value in values], object)
    if all(isinstance(value, int) for value in values):
        return np.array(values, np.int64)
    return np.array([math.nan if value is None else value for value in values], np.float64)
