"""`optimisation.json`: what `optimise` was asked, each shape that it found, and how it ended."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from hpc_train.runfiles.stored import read_record, to_stored, write_record

FILE_NAME = "optimisation.json"
WALLS = "walls.npz"  # The nodes and the wall pressure of the starting and the best shape.
FEASIBLE = 5e-4  # The share by which a constraint may be missed.
Numbers = dict[str, float]
# How a search on the model ended. The first three give a shape that is worth using.
Stop = Literal["converged", "trust", "step", "infeasible", "unconverged"]


@dataclass
class Outcome:
    """What the model, or the solver, says of one shape."""

    loads: list[Numbers]  # For each condition. The model's have intervals and `estimated_error`.
    objective: float
    constraints: list[float]  # For each constraint, its quantity at the worst condition,
    bounds: list[float]  # the bound there,
    slack: list[float]  # and by what share it is met. It is negative if it is broken.
    doubt: float | None = None  # Half the width of the model's 90% interval on the objective.


@dataclass
class Shape:
    name: str  # Of its file in `shapes`, and the start of its cases' names in `cases`.
    design: list[float]  # The variables of the deformation.
    shifts: list[list[float]]  # At each condition: how far from the start `predict` places it.
    measures: Numbers
    # The run that predicted it, before the solver had seen it: a folder below this file's, or
    # nothing for the user's own.
    model: str
    predicted: Outcome
    stop: Stop = "converged"
    stop_text: str = ""
    history: list[Numbers] = field(default_factory=list)  # One row for each iteration.
    solved: Outcome | None = None
    error: float | None = None  # Of the predicted objective, as a share of the solver's.
    failure: str = ""  # Why the solver gave no result.


@dataclass
class Optimisation:
    request: dict[str, Any]  # All that may not change once the solver has run.
    objective: str
    sign: int  # 1 to maximise, and -1 to minimise.
    constraints: list[str]
    is_geometric: list[bool]  # For each constraint: whether it needs no load.
    loads: list[str]  # Those that the objective and the constraints name.
    conditions: list[str]
    weights: list[float]
    held: list[str]  # What stays as it is, in words.
    scales: list[float] = field(default_factory=list)  # Of the constraints.
    shapes: list[Shape] = field(default_factory=list)  # The first is the start.
    tolerance: float | None = None  # Without a solver, there is none.
    best: int = 0
    verdict: str = ""  # It is empty until the work has ended.
    is_success: bool = False
    warnings: list[str] = field(default_factory=list)

    def broken(self, outcome: Outcome, *, by_solver: bool = False) -> list[int]:
        """The constraints that are not met. The solver's loads may miss by the tolerance."""
        loose = max(FEASIBLE, self.tolerance or 0) if by_solver else FEASIBLE
        rows = enumerate(zip(outcome.slack, self.is_geometric, strict=True))
        return [n for n, (slack, exact) in rows if not slack >= -(FEASIBLE if exact else loose)]

    @classmethod
    def read(cls, root: Path) -> "Optimisation":
        return read_record(cls, root / FILE_NAME, "optimisation")

    def write(self, root: Path) -> None:
        write_record(root / FILE_NAME, to_stored(self))


def is_optimisation(folder: Path) -> bool:
    return (folder / FILE_NAME).is_file()
