"""Live curves: a picture in the run folder, and inline in a notebook."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpc_train.runfiles.paths import SPLITS
from hpc_train.training.callbacks.events import EventLog
from hpc_train.training.hooks import Hook, Observation, View


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


@dataclass
class Curves(Hook):
    """Draws at its interval and at the end. A short run draws none, unless the user `asked`."""

    path: Path
    log: EventLog
    metric: str  # A name with `{split}` in it.
    asked: bool
    _shown: Any = None

    def __call__(self, view: View) -> Observation:
        self._draw()
        return Observation()

    def on_end(self, view: View) -> None:
        if self.asked or self.path.exists():
            self._draw()

    def _draw(self) -> None:
        _draw_curves(self.path, self.log.events, self.metric)
        if in_notebook():
            from IPython import display

            image = display.Image(self.path.read_bytes())
            if self._shown:
                self._shown.update(image)
            else:
                self._shown = display.display(image, display_id=True)


def _draw_curves(path: Path, events: Sequence[Mapping[str, Any]], metric: str) -> None:
    """Plot the loss of single steps, and beside it `metric` for each split."""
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
