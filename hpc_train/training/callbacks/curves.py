"""Live curves: a picture in the run folder, and inline in a notebook."""

import sys
from pathlib import Path
from typing import Any

from hpc_train.training.callbacks.events import EventLog
from hpc_train.training.hooks import Hook, Observation, View


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


class Curves(Hook):
    """Called at its interval. Unless `asked` for, a run too short for that draws nothing."""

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
        from hpc_train.runfiles.pictures import draw_curves  # Matplotlib is slow to import.

        draw_curves(self._path, self._log.events, self._metric)
        if in_notebook():
            from IPython import display

            image = display.Image(self._path.read_bytes())
            if self._shown:
                self._shown.update(image)
            else:
                self._shown = display.display(image, display_id=True)
