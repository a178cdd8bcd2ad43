"""Live curves: a picture in the run folder, and inline in a notebook."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hpc_train.runfiles.paths import SPLITS
from hpc_train.training.callbacks.events import EventLog
from hpc_train.training.hooks import Hook, Observation, View


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


class Curves(Hook):
    """Draws at its interval, and at the end. Unless the user `asked` for curves, a run that ends
    before the first interval draws none."""

    def __init__(self, path: Path, log: EventLog, metric: str, *, asked: bool) -> None:
        self._path, self._log, self._metric, self._asked = path, log, metric, asked
        self._shown: Any = None

    def __call__(self, view: View) -> Observation:
        self._draw()
        return Observation()

    def on_end(self, view: View) -> None:
        if self._asked or self._path.exists():
            self._draw()

    def _draw(self) -> None:
        _draw_curves(self._path, self._log.events, self._metric)
        if in_notebook():
            from IPython import display

            image = display.Image(self._path.read_bytes())
            if self._shown:
                self._shown.update(image)
            else:
                self._shown = display.display(image, display_id=True)


def _draw_curves(path: Path, events: Sequence[Mapping[str, Any]], metric: str) -> None:
    """The loss of single steps, and beside it `metric`, which is a name with `{split}` in it."""
    from hpc_train.util.plotting import style  # Matplotlib is slow to import.

    scores = {split: metric.replace("{split}", split) for split in SPLITS}
    panels = {"loss of single steps": {"train": "loss"}, metric.replace("_{split}", ""): scores}
    with style.house_style():
        figure = style.NotebookFigure(figsize=(9, 3.4), layout="constrained")
        for axes, (title, names) in zip(figure.subplots(1, 2), panels.items(), strict=True):
            values: list[float] = []
            for split, name in names.items():
                if points := {e["step"]: e[name] for e in events if e.get(name) is not None}:
                    colour = style.SPLIT_COLOURS[split]
                    axes.plot(points.keys(), points.values(), ".-", color=colour, label=split, lw=1)
                    values += points.values()
            for step in (event["step"] for event in events if event["event"] == "stage"):
                axes.axvline(step, color=style.GREY, ls=":")
            axes.set(title=style.label_text(title), xlabel="step")
            axes.grid()
            style.value_axis(axes, "y", values, title)
            if values:
                axes.legend()
        figure.axes[0].set_xscale("log")
    style.save_figure(figure, path)
