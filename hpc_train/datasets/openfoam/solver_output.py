"""What the solver reported: the tables under postProcessing, and whether it converged."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpc_train.datasets.openfoam.case import FoamCase
from hpc_train.datasets.openfoam.dictionaries import matches
from hpc_train.datasets.openfoam.times import steady_scheme
from hpc_train.geometry.grids import Array

USUAL_RESIDUAL = 1e-3  # The limit for a case that sets none itself.
_TAIL_BYTES = 2**17
_RESIDUAL = re.compile(r"Solving for (\w+), Initial residual = ([^,\s]+)")
_STEP = re.compile(r"^Time = ([\d.e+-]+)s?\s*$", re.MULTILINE)
_CRASH = re.compile(r"FOAM FATAL|sigFpe::sigHandler|sigSegv::sigHandler|^Floating point exc", re.M)


@dataclass(frozen=True)
class History:
    """A function's table at one time."""

    path: Path
    header: dict[str, Array]  # Such as magUInf.
    row: dict[str, float]  # Empty if the table does not have that time.


def read_history(case: Path, function: str, time: str | None) -> History | None:
    return read_histories(case, function, [time]).get(time)


def read_histories(
    case: Path, function: str, times: Collection[str | None]
) -> dict[str | None, History]:
    """Each start of the solver writes a table of its own. The newest that has a time counts."""
    paths = [p for p in (case / "postProcessing" / function).glob("*/*.dat") if "Bin" not in p.name]
    paths.sort(key=lambda path: path.stat().st_mtime_ns, reverse=True)
    found: dict[str | None, History] = {}
    for path in (path for path in paths if "_bins" not in path.name):
        header, rows = _table(path, {float(time) for time in times if time})
        for time in times:
            row = rows.get(float(time), {}) if time else {}
            if time not in found or (row and not found[time].row):
                found[time] = History(path, header, row)
    return found


def _table(path: Path, times: set[float]) -> tuple[dict[str, Array], dict[float, dict[str, float]]]:
    """Its header, and its rows at those times."""
    header, names, rows = {}, [], {}
    with path.open(errors="replace") as lines:
        for line in lines:
            if line.startswith("#"):
                key, _, text = line[1:].partition(":")
                names = key.split()
                with suppress(ValueError):
                    header[key.strip()] = np.array(text.strip(" \t\n()").split(), float).squeeze()
            elif names and len(cells := line.split()) == len(names) and _number(cells[0]) in times:
                numbers = zip(names, map(_number, cells), strict=True)
                rows[float(cells[0])] = {name: own for name, own in numbers if own is not None}
    return header, rows


def _number(text: str) -> float | None:
    with suppress(ValueError):
        return float(text)
    return None


def why_not_converged(case: FoamCase) -> str | None:
    """The evidence, or "" if the case converged, or None if it has no log and no residuals."""
    is_steady = bool(steady_scheme(case.folder))
    if log := _solver_log(case.folder):
        name, text = log
        *_, time, last_step = _STEP.split(text)
        if _CRASH.search(last_step):
            return f"{name} ends in an error at time {time}"
        if not is_steady:
            return ""
        if float(time) == float(case.time or 0):
            if "solution converged in" in last_step:
                return ""
            # A field that is solved for twice in a step is judged by its first residual.
            found = reversed(_RESIDUAL.findall(last_step))
            return _judge(case, {own: _number(value) or 0.0 for own, value in found}, name)
        if float(time) > float(case.time or 0) and "solution converged in" not in last_step:
            return f"{name} goes on to iteration {time}, and the fields are those of {case.time}"
    if not is_steady:
        return ""
    for folder in sorted((case.folder / "postProcessing").glob("*")):
        if any(folder.glob("*/solverInfo*.dat")) or any(folder.glob("*/residuals*.dat")):
            history = read_history(case.folder, folder.name, case.time)
            if history and history.row:
                residuals = {
                    name.removesuffix("_initial"): value
                    for name, value in list(history.row.items())[1:]
                    if not name.endswith(("_final", "_iters", "_converged"))
                }
                return _judge(case, residuals, history.path.name)
    return None


def end_of_log(case: Path) -> tuple[str, float] | None:
    """The name of the solver's newest log, and the last time in it."""
    if not (log := _solver_log(case)):
        return None
    time = _number(_STEP.findall(log[1])[-1])
    return None if time is None else (log[0], time)


def _solver_log(case: Path) -> tuple[str, str] | None:
    """The name and the end of the newest log that has a solver's steps."""
    paths = {p for pattern in ("log*", "*.log", "*.out") for p in case.glob(pattern) if p.is_file()}
    for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns, reverse=True):
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
            text = file.read().decode(errors="replace")
        if _STEP.search(text) and _RESIDUAL.search(text):
            return path.name, text
    return None


def _judge(case: FoamCase, residuals: dict[str, float], source: str) -> str:
    limits = case.dictionary("system/fvSolution").section("SIMPLE", "residualControl")
    for name, residual in sorted(residuals.items()):
        field = name[:-1] if re.fullmatch("U[xyz]", name) else name
        stated = next((limits.number(key) for key in limits if matches(key, field)), None)
        # A limit of 0 only keeps the solver from stopping early.
        if not residual <= (limit := stated or USUAL_RESIDUAL):
            return f"the residual of {name} in {source} is {residual:.2g}, above {limit:g}"
    return ""
