"""The time step that all trajectories of a set must share."""

from pathlib import Path

from hpc_train.datasets.trajectories.times import Times
from hpc_train.importers.sources import SourceError


class CommonStep:
    def __init__(self) -> None:
        self._first: tuple[Path, Times] | None = None

    def compare(self, source: Path, times: Times) -> None:
        self._first = self._first or (source, times)
        path, first = self._first
        if not times.has_step(first.step, first.units):
            raise SourceError(
                f"its time step is {times.step:.6g}, but that of {path} is {first.step:.6g}, and a "
                f"set has one step. Resample all of them, as with --time_step "
                f"{max(times.step, first.step):.6g}."
            )
