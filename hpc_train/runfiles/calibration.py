"""`calibration/step_N.json`: how the weights of one step did on training and validation cases."""

from dataclasses import dataclass, field
from pathlib import Path

from hpc_train.runfiles.stored import read_record, to_stored, write_record

# The names in predictions. Each load and scalar target also comes with each of the endings.
ESTIMATED_ERROR, UNFAMILIARITY, BOUNDS = "estimated_error", "unfamiliarity", ("_low", "_high")
NOVELTY = "novelty"


@dataclass(frozen=True)
class MeasuredCase:
    """See `Traits` and `SolvedCase` in `problems/trust`."""

    name: str
    held_out: bool
    error: float
    misses: dict[str, float]
    measures: dict[str, float]
    signals: dict[str, float]
    embedding: list[float]
    shape: list[float] = field(default_factory=list)
    by_step: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Calibration:
    weights: str  # Their checksum.
    cases: list[MeasuredCase]

    @property
    def trained(self) -> list[MeasuredCase]:
        return [case for case in self.cases if not case.held_out]

    @classmethod
    def read(cls, path: Path) -> "Calibration":
        return read_record(cls, path, "calibration")

    def write(self, path: Path) -> None:
        write_record(path, to_stored(self))
