"""A study's summary as text."""

import math

from rich.console import Console
from rich.table import Table
from rich.text import Text

from hpc_train.runfiles.headline import REL_L2, REL_L2_CAVEAT
from hpc_train.studies.summary import Row, Summary

_HIDDEN = ("fold", "epochs_done", "failures", "cause")
_LABELS = {"mean": "mean", "std": "std", "ci95_low": "95% CI from", "ci95_high": "95% CI to"}


def summary_text(summary: Summary) -> str:
    rows = summary.rows
    others = [k for k in rows[0] if k.startswith(f"{REL_L2}_") and k not in summary.scores]
    shown = [k for k in summary.columns if k not in (*_HIDDEN, *others)]
    shown = [k for k in shown if any(row[k] is not None for row in rows)]
    table = Table(box=None, pad_edge=False, header_style=None)
    for name in shown:
        table.add_column(Text(name), justify="left" if name in ("member", "state") else "right")
    statistics: list[Row] = [
        {"member": label, **{name: own[key] for name, own in summary.statistics.items()}}
        for key, label in _LABELS.items()
        if any(math.isfinite(own[key]) for own in summary.statistics.values())
    ]
    for row in [*rows, {}, *statistics] if statistics else rows:
        table.add_row(*(Text(_cell(row.get(name))) for name in shown))
    screen = Console(width=10_000, color_system=None)  # A wrapped figure is worse than a long line.
    with screen.capture() as capture:
        screen.print(table)
    lines = [line.rstrip() for line in capture.get().splitlines()]
    return "\n".join([*lines, "", *_notes(summary)]).rstrip()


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
