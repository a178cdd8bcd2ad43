"""The table and the plot of campaigns.py."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MultipleLocator, NullFormatter

Rows = Sequence[Mapping[str, Any]]
SUMMARIES: dict[str, Callable[[Any], Any]] = {"worst": np.max, "mean": np.mean}
COLOURS = {"adaptive": "#0072b2", "sobol": "#d55e00", "random": "#009e73"}


def by_seed(rows: Rows, error: str, summary: str) -> dict[tuple[str, int], list[float]]:
    """For each strategy and number of solver runs, each seed's summary over the test cases."""
    found = defaultdict(list)
    for row in rows:
        found[row["strategy"], row["runs"]].append(float(SUMMARIES[summary](row[error])))
    return found


def table(rows: Rows) -> str:
    """The median over the seeds, followed by each seed's own."""
    errors = [name for name in rows[0] if name.endswith("_error")]
    columns = {f"{own} {name}": by_seed(rows, name, own) for name in errors for own in SUMMARIES}
    lines = [["Strategy", "Solver runs", *columns], ["---"] * (2 + len(columns))]
    for key in by_seed(rows, errors[0], "mean"):
        cells = (
            f"{np.median(own[key]):.2%} ({', '.join(f'{100 * v:.3g}' for v in own[key])})"
            for own in columns.values()
        )
        lines.append([*map(str, key), *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def draw(families: Mapping[str, Rows], path: Path) -> None:
    figure = Figure(figsize=(8, 0.4 + 3 * len(families)), layout="constrained")
    figure.suptitle("Test rel_error of each seed (thin), and the median (thick)", fontsize=11)
    grid = figure.subplots(len(families), len(SUMMARIES), squeeze=False)
    for (family, rows), panels in zip(families.items(), grid, strict=True):
        for summary, axes in zip(SUMMARIES, panels, strict=True):
            found = by_seed(rows, "rel_error", summary)
            for strategy in dict.fromkeys(name for name, _ in found):
                runs = [count for name, count in found if name == strategy]
                errors, colour = [found[strategy, count] for count in runs], COLOURS[strategy]
                axes.plot(runs, errors, color=colour, linewidth=0.7, alpha=0.4)
                axes.plot(runs, np.median(errors, 1), "o-", color=colour, label=strategy)
            axes.set(title=f"{family.capitalize()}: {summary} case", xlabel="Solver runs")
            axes.set_yscale("log")
            axes.xaxis.set_major_locator(MultipleLocator(8))
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:g}%"))
            axes.yaxis.set_minor_formatter(NullFormatter())
            axes.grid(alpha=0.3)
    grid[0, 0].legend()
    figure.savefig(path, dpi=120)
