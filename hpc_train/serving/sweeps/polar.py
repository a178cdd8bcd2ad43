"""A sweep of loads: one row for each shape and condition, as a table, a plot and terminal lines."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from hpc_train.distributed.console import progress, say
from hpc_train.generation.shot_plan import listed
from hpc_train.problems.conditions.names import coefficient
from hpc_train.problems.conditions.rows import Row, TableJob, write_table
from hpc_train.problems.predictor import Predictor
from hpc_train.serving.sweeps.failures import Failures
from hpc_train.serving.sweeps.plan import Point
from hpc_train.util.errors import InputError
from hpc_train.util.netcdf import Attribute

SUFFIXES = (".csv", ".png")
MAX_ROWS = 100_000
RATIO, ESTIMATE = "Cl/Cd", "estimated_error"
_PRINTED_ROWS, _WARNED_ROWS, _SHOWN_RESULTS = 40, 10, 6


class PolarJob:
    def __init__(self, predictor: Predictor, points: Sequence[Point], failures: Failures) -> None:
        self._predictor, self._points, self._failures = predictor, list(points), failures
        out = points[0].request.out
        self._table, self._plot = (
            out if out.suffix.lower() == suffix else out.with_suffix(suffix) for suffix in SUFFIXES
        )
        self.outputs = [self._table, self._plot]
        if folder := next((path for path in self.outputs if path.is_dir()), None):
            raise InputError(f"--out: {folder} is a folder. Choose another name.")
        while not (first := self._plan(self._points[0])):
            if not (others := self._points[1:]):
                raise failures.refusal()
            self._points = others
        self.sources, self._scalar_targets = first.sources, first.scalar_targets
        # A table whose rows are named after the shapes gives each shape its own conditions.
        self._by_case = {point.label for point in points} <= set(first.names)
        if (count := len(points) * (1 if self._by_case else len(first.names))) > MAX_ROWS:
            raise InputError(
                f"The table would have {count:,} rows, and the limit is {MAX_ROWS:,}. Take larger "
                "steps, or fewer shapes."
            )

    def _plan(self, point: Point) -> TableJob | None:
        try:
            job = self._predictor.plan_predict(replace(point.request, out=self._table))
        except InputError as error:
            self._failures.add(point, str(error))
            return None
        if not isinstance(job, TableJob):
            raise InputError(
                "Only a run on steady flow gives a polar. Write a .nc file, and each condition "
                "gets one of its own."
            )
        return job

    def run(self, attributes: Mapping[str, Attribute]) -> list[str]:
        from hpc_train.serving.sweeps.plot import save_polar  # Slow to import.

        found = self._predict()
        if not found:
            raise self._failures.refusal()
        order = {name: n for n, name in enumerate(dict.fromkeys(row.case for _, row in found))}
        found.sort(key=lambda own: order[own[1].case])
        rows = [self._cells(point, row) for point, row in found]
        names = {name for row in rows for name in row}
        swept, results = list(found[0][0].columns), self._results(list(names))
        if not results:
            raise InputError("The run gives no loads and no target of one number, so no polar.")
        write_table(self._table, rows)
        estimate = [ESTIMATE] if any(math.isfinite(r.get(ESTIMATE, math.nan)) for r in rows) else []
        save_polar(self._plot, rows, swept, results + estimate)

        for note in dict.fromkeys(note for _, row in found for note in row.notes):
            say(note)
        _print_table(rows, ["case", *sorted(names & {"condition"}), *swept, *results, *estimate])
        if warnings := [f"{r.case} at {p.text}: {r.warnings[0]}" for p, r in found if r.warnings]:
            say(
                f"Warnings, for {len(warnings)} of {len(rows)} rows:"
                f"{listed(warnings, _WARNED_ROWS)}"
            )
        return self._failures.faults(len(rows))

    def _predict(self) -> list[tuple[Point, Row]]:
        found = []
        kept: dict[Any, Any] = {}
        with progress("Predicting") as show:
            for done, point in enumerate(self._points, 1):
                if job := self._plan(point):
                    for row in job.rows([point.label] if self._by_case else job.names, kept):
                        if row.failure:
                            self._failures.add(point, row.failure)
                        else:
                            found.append((point, row))
                show(done / len(self._points), "")
        return found

    def _cells(self, point: Point, row: Row) -> dict[str, Any]:
        label = {"condition": point.label} if point.label and not self._by_case else {}
        lift, drag = (coefficient(usual, row.numbers) for usual in ("Cl", "Cd"))
        if lift and drag:
            row.numbers[RATIO] = row.numbers[lift] / (row.numbers[drag] or math.nan)
        return {"case": row.case, **label, **point.columns} | row.cells() | point.columns

    def _results(self, names: Sequence[str]) -> list[str]:
        """The columns that are printed and plotted: coefficients or else forces, and targets."""
        loads = [own for usual in ("Cl", "Cd", "Cm") if (own := coefficient(usual, names))]
        for part in ("", "_pressure", "_friction"):
            totals = (
                f"{load}{part}" for load in ("Cl", "Cd", "Cm", "force_y", "force_x", "force_z")
            )
            loads = loads or [name for name in totals if name in names][:3]
        ratio = [RATIO] if RATIO in names else []
        return list(dict.fromkeys((*loads, *ratio, *self._scalar_targets)))[:_SHOWN_RESULTS]


def _print_table(rows: Sequence[Mapping[str, Any]], names: Sequence[str]) -> None:
    def text(name: str, value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        return f"{value:.2%}" if name == ESTIMATE else f"{value:.5g}"

    lines = [[*names, ""]]
    for row in rows[:_PRINTED_ROWS]:
        mark = "warning" if row["warnings"] else ""
        lines.append([*(text(name, row.get(name)) for name in names), mark])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(map(str.rjust, line, widths)).rstrip())
    if len(rows) > _PRINTED_ROWS:
        say(f"The file has {len(rows) - _PRINTED_ROWS:,} more rows.")
