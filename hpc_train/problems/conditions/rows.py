"""What a sweep needs of a kind of problem: one row of numbers for each case."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from hpc_train.util.csv_files import write_csv

SOFTWARE = "hpc-train predict"  # In a picture's metadata, so that it is never read as a shape.


@dataclass
class Row:
    """A case at one condition. If it could not be predicted, it has only a `failure`."""

    case: str
    inputs: dict[str, float] = field(default_factory=dict)
    numbers: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # Each is printed once for all rows.
    failure: str = ""

    def cells(self) -> dict[str, object]:
        warnings = " ".join(self.warnings)
        return {"case": self.case, **self.inputs, **self.numbers, "warnings": warnings}


def summary_text(numbers: Mapping[str, float], names: Iterable[str]) -> str:
    """For the terminal: these results, and then their intervals and the estimated error."""
    names = list(names)
    parts = [", ".join(f"{name} {numbers[name]:.5g}" for name in names) or "predicted"]
    if math.isfinite(error := numbers.get("estimated_error", math.nan)):
        parts.append(f"estimated error {error:.2%}")
    bounded = [name for name in names if math.isfinite(numbers.get(f"{name}_low", math.nan))]
    spans = [f"{n} {numbers[f'{n}_low']:.5g} to {numbers[f'{n}_high']:.5g}" for n in bounded]
    return "; ".join(parts + ([f"90% intervals: {', '.join(spans)}"] if spans else []))


def write_table(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """The warnings come last, also where some rows have columns that others lack."""
    names = dict.fromkeys(name for row in rows for name in row if name != "warnings")
    write_csv(path, [{**names, **row} for row in rows])


def lists_cases(path: Path) -> bool:
    """Whether it is a table of parameters, or one that `predict` wrote, and so no outline."""
    with path.open("rb") as file:
        return file.read(5).lower() in (b"case,", b"case;", b"case\t")


@runtime_checkable
class TableJob(Protocol):
    """A `PredictJob` that can also give its results of one number, without writing anything."""

    sources: list[Path]
    names: list[str]  # Of its cases.
    scalar_targets: tuple[str, ...]

    def rows(self, names: Collection[str], kept: dict[Any, Any]) -> Iterator[Row]:
        """Of these cases. In `kept` it may leave what it has read, for the next condition's job."""
