"""A study's table and statistics, gathered from its members' files at any time, and their text."""

import json
import math
from dataclasses import dataclass

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text
from scipy.special import stdtrit

from hpc_train.problems.registry import problem_for, problem_of_run
from hpc_train.runfiles.ensemble import Ensemble, is_ensemble
from hpc_train.runfiles.headline import REL_L2, REL_L2_CAVEAT, rel_l2_misleads, targets_in
from hpc_train.runfiles.names import BLOWN_UP
from hpc_train.runfiles.paths import SPLITS
from hpc_train.runfiles.status import best_weights
from hpc_train.runs.options import parse_options
from hpc_train.slurm.record import Record
from hpc_train.studies.member import Member, members, score_name
from hpc_train.studies.study import Study

Row = dict[str, str | int | float | None]
STATISTICS = ("count", "mean", "std", "ci95_low", "ci95_high")
_HIDDEN = ("fold", "epochs_done", "failures", "cause")
_LABELS = {"mean": "mean", "std": "std", "ci95_low": "95% CI from", "ci95_high": "95% CI to"}


@dataclass(frozen=True)
class Summary:
    study: Study
    rows: list[Row]  # One per member, and then the ensemble's.
    scores: list[str]  # The columns that hold the task's metric, one per split.
    statistics: dict[str, dict[str, float]]  # By score, over the finished members.
    best: str | None  # The finished member with the fewest blow-ups and best score in validation.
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
    # The last metric is the score. The first keeps its place among the columns of older studies.
    first = [score_name(metrics[0], split) for split in SPLITS]
    scores = [score_name(metrics[-1], split) for split in SPLITS]
    rows = [_row(member, first, scores) for member in every]
    blank = dict.fromkeys(name for row in rows for name in row)
    rows = [blank | row for row in rows]
    finished = [row for row in rows if row["state"] == "finished"]
    statistics = statistics_of(study, rows, scores)
    ranked = [
        (row.get(f"{BLOWN_UP}_validation") or 0.0, notes.sign * score, str(row["member"]))
        for row in finished
        if isinstance(score := row[score_name(metrics[-1], "validation")], float)
    ]
    ensemble = Ensemble.read(study.root) if is_ensemble(study.root) else None
    if ensemble:
        current = ensemble.members == {m.name: best_weights(m.status()) for m in every}
        own = {name: ensemble.scores.get(name) for name in (*first, *scores)}
        state = "finished" if current else "partial"
        rows.append(dict.fromkeys(rows[0]) | {"member": "ensemble", "state": state} | own)
    best = min(ranked)[-1] if ranked else None
    targets = targets_in(name for m in started for name in m.status().get("best_values", ()))
    misleads = headline == (REL_L2,) and rel_l2_misleads(targets)
    return Summary(study, rows, scores, statistics, best, ensemble, misleads)


def statistics_of(study: Study, rows: list[Row], scores: list[str]) -> dict[str, dict[str, float]]:
    """The statistics of each of `scores`, over the finished members that did not blow up there."""
    finished = [row for row in rows[: study.size] if row["state"] == "finished"]
    # A search's trials are no random sample, so their mean has no confidence interval.
    left_out = {"ci95_low": math.nan, "ci95_high": math.nan} if study.kind == "search" else {}
    statistics = {}
    for name in scores:
        split = next((own for own in SPLITS if own in name.split("_")), "")
        stable = (row for row in finished if not row.get(f"{BLOWN_UP}_{split}"))
        if values := [v for row in stable if isinstance(v := row[name], float)]:
            statistics[name] = describe(values) | left_out
    return statistics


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
    for name, value in own.items():
        if isinstance(value, list | dict | bool):
            own[name] = json.dumps(value, ensure_ascii=False)
    cause, best = notes.cause, status.get("best_values", {})
    if state in ("stopped", "waiting"):  # Slurm may have given up on it.
        cause = Record.read(member.paths).note or status.get("reason") or ""
    if state == "finished" and notes.last_step not in (None, status.get("step")):
        cause = f"it has been trained on outside the study, from step {notes.last_step}"
    blown_up = member.blown_up()
    if state == "finished" and any(blown_up.values()):
        shares = (f"{100 * own:.3g}% of its {s}" for s, own in blown_up.items() if own)
        fault = f"{' and '.join(shares)} rollouts blew up, so the statistics there leave it out"
        cause = "; ".join(filter(None, (cause, fault)))
    return {
        "member": member.name,
        "seed": own.pop("seed"),
        "state": state,
        **{name: best.get(name) for name in first},
        **own,
        "best_epoch": status.get("best_epoch"),
        "epochs_done": status.get("epochs_done"),
        "seconds": status.get("seconds"),
        "failures": notes.failures,
        "cause": cause,
        **{name: best.get(name) for name in last},
        **{f"{BLOWN_UP}_{split}": share for split, share in blown_up.items()},
    }


def summary_text(summary: Summary) -> str:
    rows = summary.rows
    others = [k for k in rows[0] if k.startswith(f"{REL_L2}_") and k not in summary.scores]
    shown = [k for k in summary.columns if k not in (*_HIDDEN, *others)]
    shown = [k for k in shown if any(row[k] is not None for row in rows)]
    statistics: list[Row] = [
        {"member": label, **{name: own[key] for name, own in summary.statistics.items()}}
        for key, label in _LABELS.items()
        if any(math.isfinite(own[key]) for own in summary.statistics.values())
    ]
    lines = table_lines([*rows, {}, *statistics] if statistics else rows, shown)
    return "\n".join([*lines, "", *_notes(summary)]).rstrip()


def table_lines(rows: list[Row], shown: list[str]) -> list[str]:
    """The columns `shown` of the rows, for a terminal."""
    table = Table(box=None, pad_edge=False, header_style=None)
    for name in shown:
        table.add_column(Text(name), justify="left" if name in ("member", "state") else "right")
    for row in rows:
        table.add_row(*(Text(_cell(row.get(name))) for name in shown))
    screen = Console(width=10_000, color_system=None)  # A wrapped figure is worse than a long line.
    with screen.capture() as capture:
        screen.print(table)
    return [line.rstrip() for line in capture.get().splitlines()]


def _notes(summary: Summary) -> list[str]:
    lines = [f"{r['member']} {r['state']}: {r['cause']}" for r in summary.rows if r["cause"]]
    if summary.is_misleading:
        lines.append(f"{REL_L2_CAVEAT} `hpc-train report` judges each quantity.")
    if summary.study.kind == "cv":
        lines.append("A fold's test samples are those it held out. The set's test split is unused.")
    if summary.study.kind == "search" and summary.best:
        lines.append(f"The best trial on validation is {summary.best}.")
    scores = summary.ensemble.scores if summary.ensemble else {}
    if "coverage_test" in scores:
        rank = scores.get("spearman_test")
        lines.append(
            f"The ensemble's 90% interval covers {scores['coverage_test']:.1%} of test cells."
            + ("" if rank is None else f" Its spread ranks their errors with Spearman {rank:.2f}.")
        )
    return lines


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else str(value)
