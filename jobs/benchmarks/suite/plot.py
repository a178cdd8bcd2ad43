"""Error against training time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from jobs.benchmarks.suite.record import Record

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#555555")


def _runs(record: Record, row: str) -> Iterator[tuple[str, Any, float]]:
    """Each run's name, its validation errors by time, and its test error."""
    for values in record.of(row).values():
        yield "hpc-train", values["curve"], values["rel_l2"]
    for values in record.of(f"{row}_peers").values():
        for peer in (key.removesuffix("name") for key in values if key.endswith("_name")):
            yield values[f"{peer}name"], values[f"{peer}curve"], values[f"{peer}rel_l2"]


def draw(record: Record, path: Path) -> bool:
    """False if there is nothing to draw."""
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes, colours, labels = figure.subplots(), {"hpc-train": _COLOURS[0]}, set()
    for row, style in (("long", "-"), ("short", "--")):
        budget = record.conditions[f"{row}_seconds"]
        for name, curve, error in _runs(record, row):
            colour = colours.setdefault(name, _COLOURS[len(colours) % len(_COLOURS)])
            label = None if (name, row) in labels else f"{name}, {budget:g} s"
            labels.add((name, row))
            axes.plot(*zip(*curve, strict=True), style, color=colour, linewidth=1.2, label=label)
            axes.plot(budget, error, "o", color=colour, markeredgecolor="white")
    if not axes.lines:
        return False
    axes.set(xlabel="Training time (s)", ylabel="Relative L2 error", yscale="log", xlim=(0, None))
    axes.set_title("Validation error of each run (lines), and its test error (dots)", fontsize=11)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:g}%"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=130)
    return True
