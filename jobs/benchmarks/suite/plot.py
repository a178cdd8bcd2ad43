"""Error against training time."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from jobs.benchmarks.suite.record import Record

_SIDES = {"ours": ("hpc-train", "#0072b2"), "fno": ("FNO (neuraloperator)", "#d55e00")}


def draw(record: Record, path: Path) -> bool:
    """False if there is nothing to draw."""
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    for side, (name, colour) in _SIDES.items():
        for row, style in (("long", "-"), ("short", "--")):
            budget = record.conditions[f"{row}_seconds"]
            for number, values in enumerate(v for v in record.of(row).values() if side in v):
                seconds, errors = zip(*values[f"{side}_curve"], strict=True)
                label = None if number else f"{name}, {budget:g} s"
                axes.plot(seconds, errors, style, color=colour, linewidth=1.2, label=label)
                axes.plot(budget, values[side], "o", color=colour, markeredgecolor="white")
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
