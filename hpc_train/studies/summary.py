"""A study's table and statistics, gathered from its members' files at any time."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from hpc_train.problems.registry import problem_for, problem_of_run
from hpc_train.runfiles.ensemble import Ensemble, is_ensemble
from hpc_train.runfiles.headline import REL_L2, rel_l2_misleads, targets_in
from hpc_train.runfiles.paths import SPLITS
from hpc_train.runfiles.status import best_weights
from hpc_train.runs.options import parse_options
from hpc_train.slurm.record import Record
from hpc_train.studies.member import Member, members, score_name
from hpc_train.studies.study import Study

Row = dict[str, str | int | float | None]
STATISTICS = ("count", "mean", "std", "ci95_low", "ci95_high")


@dataclass(frozen=True)
class Summary:
    study: Study
    rows: list[Row]  # One per member, and then the ensemble's.
    scores: list[str]  # The columns that hold the task's metric, one per split.
    statistics: dict[str, dict[str, float]]  # By score, over the finished members.
    best: str | None  # The finished member with the best validation score.
    ensemble: Ensemble | None
    is_misleading: bool = False  # Whether `scores` are rel_l2, of targets that it does not suit.

    @property
    def columns(self) -> list[str]:
        """In the order in which they are shown: the scores follow the state."""
        return list(dict.fromkeys([*list(self.rows[0])[:3], *self.scores, *self.rows[0]]))


def gather(study: Study) -> Summary:
    every = members(study)
    started = [member for member in every if member.status()]
    notes, options = (started or every)[0].notes(), parse_options(study.options)
    trained = next((member for member in started if member.has_trained()), None)
    problem = problem_of_run(trained.paths.root) if trained else problem_for(options)
    headline = problem.headline(options)
    metrics = headline or (notes.metric,)
    # The last metric is the score. Any before it keeps the columns that it had in older studies.
    first = [score_name(metrics[0], split) for split in SPLITS]
    scores = [score_name(metrics[-1], split) for split in SPLITS]
    rows = [_row(member, first, scores) for member in every]
    finished = [row for row in rows if row["state"] == "finished"]
    statistics = statistics_of(study, rows, scores)
    ranked = [
        (notes.sign * score, str(row["member"]))
        for row in finished
        if isinstance(score := row[score_name(metrics[-1], "validation")], float)
    ]
    ensemble = Ensemble.read(study.root) if is_ensemble(study.root) else None
    if ensemble:
        current = ensemble.members == {m.name: best_weights(m.status()) for m in every}
        own = {name: ensemble.scores.get(name) for name in (*first, *scores)}
        state = "finished" if current else "partial"
        rows.append(dict.fromkeys(rows[0]) | {"member": "ensemble", "state": state} | own)
    best = min(ranked)[1] if ranked else None
    targets = targets_in(name for m in started for name in m.status().get("best_values", ()))
    misleads = headline == (REL_L2,) and rel_l2_misleads(targets)
    return Summary(study, rows, scores, statistics, best, ensemble, misleads)


def statistics_of(study: Study, rows: list[Row], scores: list[str]) -> dict[str, dict[str, float]]:
    """The statistics of each of `scores`, over the finished members."""
    finished = [row for row in rows[: study.size] if row["state"] == "finished"]
    # A search's trials are chosen, not sampled, so their mean has no interval.
    left_out = {"ci95_low": math.nan, "ci95_high": math.nan} if study.kind == "search" else {}
    return {
        name: describe(values) | left_out
        for name in scores
        if (values := [v for row in finished if isinstance(v := row[name], float)])
    }


def describe(values: list[float]) -> dict[str, float]:
    """The `STATISTICS`. The interval is that of the mean, by Student's t."""
    count, mean = len(values), float(np.mean(values))
    deviation = float(np.std(values, ddof=1)) if count > 1 else math.nan
    half = float(stdtrit(count - 1, 0.975)) * deviation / math.sqrt(count)
    return dict(zip(STATISTICS, (count, mean, deviation, mean - half, mean + half), strict=True))


def _row(member: Member, first: list[str], last: list[str]) -> Row:
    """`first` and `last` name the scores at the start and at the end of the row."""
    study, notes, status, state = member.study, member.notes(), member.status(), member.state()
    own = study.own_options(member.number) | dict.fromkeys(study.space) | (notes.values or {})
    own.pop("folds", None)
    cause, best = notes.cause, status.get("best_values", {})
    if state in ("stopped", "waiting"):  # Slurm may have given up on it.
        cause = Record.read(member.paths).note or status.get("reason") or ""
    if state == "finished" and notes.last_step not in (None, status.get("step")):
        cause = f"it has been trained on outside the study, from step {notes.last_step}"
    return {
        "member": member.name,
        "seed": own.pop("seed"),
        "state": state,
        **{name: best.get(name) for name in first},
        **{name: _plain(value) for name, value in own.items()},
        "best_epoch": status.get("best_epoch"),
        "epochs_done": status.get("epochs_done"),
        "seconds": status.get("seconds"),
        "failures": notes.failures,
        "cause": cause,
        **{name: best.get(name) for name in last},
    }


def _plain(value: Any) -> str | int | float | None:
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False)
    plain: str | int | float | None = value
    return plain
