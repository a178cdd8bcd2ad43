"""The `optimise` command, from its request to its files."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.datasets.find_files import read_manifest
from hpc_train.design.optimise.checks import Checks
from hpc_train.design.optimise.driver import SolverLoop, search_alone
from hpc_train.design.optimise.request import Loop, OptimiseRequest
from hpc_train.design.optimise.setup import Design
from hpc_train.design.optimise.surrogate import UNFAMILIARITY
from hpc_train.design.optimise.verdict import conclude
from hpc_train.design.solving import Case, Solver
from hpc_train.distributed.console import say
from hpc_train.runfiles.optimisation import FEASIBLE, WALLS, Optimisation, Shape, is_optimisation
from hpc_train.util.atomic import atomic_path, make_folder
from hpc_train.util.csv_files import write_csv
from hpc_train.util.errors import InputError
from hpc_train.util.lock import RunLock, is_held

_SHAPES_CHECKED = 6  # By default, with the start.
_RESULTS = ("shape.dat", "shape.csv", "shape.stl", "history.csv", "report.html", WALLS)


def optimise(request: OptimiseRequest) -> Optimisation:
    """Writes all but the report, also if the result is no success."""
    root = request.out
    _require_own_folder(request)
    design = Design(request)
    record = design.new_record()
    if loop := request.loop:
        checks = Checks(_solver(design, loop, design.data.folder), root, loop.parallel)
        max_runs = _max_runs(loop, len(design.points))
    make_folder(root)
    (lock := RunLock(root / ".lock")).acquire()
    try:
        record = _stored_or(record, design)
        for name in _RESULTS:  # They would pass for the results of this start.
            (root / name).unlink(missing_ok=True)
        record.write(root)
        _announce(design, record)
        if loop:
            SolverLoop(design, record, checks, loop.train_steps).run(max_runs)
        else:
            search_alone(design, record)
        conclude(record)
        if not (best := record.shapes[record.best]).solved:
            record.warnings += _unfamiliar("result", best, design)
        _write_results(design, record)
    finally:
        lock.release()
    return record


def _require_own_folder(request: OptimiseRequest) -> None:
    root = request.out
    if root.is_file() or (any(root.glob("[!.]*")) and not is_optimisation(root)):
        raise InputError(f"--out: {root} holds something else. Name a new or an empty folder.")
    for given in (request.shape, request.run):
        if given.resolve().is_relative_to(root.resolve()):
            raise InputError(f"--out would overwrite {given}. Name another folder.")
    if is_held(root / ".lock"):
        raise InputError(f"Another `optimise` is at work in {root}. Wait for it, or end it.")


def _solver(design: Design, loop: Loop, data_dir: Path) -> Solver:
    """It reads its results as the data set's were read, unless its section says otherwise."""
    if loop.solver.is_builtin:
        raise InputError(
            "--solver needs a job file whose `solver` section has `run`. The built-in solver works "
            "on grids, and takes no shape file."
        )
    imported = read_manifest(data_dir).get("import_options", {})
    usual = {name: imported[name] for name in ("walls", "rename", "reference") if name in imported}
    asked = {"reference": design.request.reference} if design.request.reference else {}
    solver = Solver(loop.solver.updated(usual | loop.solver.given() | asked))
    solver.check(design.points[0].parameters)
    return solver


def _max_runs(loop: Loop, conditions: int) -> int:
    if (most := loop.max_solver_runs or _SHAPES_CHECKED * conditions) < 2 * conditions:
        raise InputError(
            f"--max_solver_runs must be at least {2 * conditions}, to solve the start and one new "
            "shape at each condition."
        )
    return most


def _stored_or(new: Optimisation, design: Design) -> Optimisation:
    """The stored record if it has solver runs, which must not be lost."""
    root = design.request.out
    stored = Optimisation.read(root) if is_optimisation(root) else None
    if not stored or not any(map(_has_solver_run, root.glob("cases/*"))):
        for name in ("cases", "shapes"):
            shutil.rmtree(root / name, ignore_errors=True)
        return new
    asked = json.loads(json.dumps(new.request))
    changed = [name for name, value in asked.items() if stored.request.get(name) != value]
    if changed or new.tolerance is None:
        what = f"with another value of {changed[0]}" if changed else "that has a --solver"
        raise InputError(
            f"{root} holds solver runs of a command {what}. Repeat that, or name another --out."
        )
    stored.tolerance, stored.verdict, stored.warnings = new.tolerance, "", []
    design.adopt(stored)
    say(f"Going on in {root}, which has {len(stored.shapes)} shapes with the start.")
    return stored


def _has_solver_run(folder: Path) -> bool:
    case = Case(folder)
    return case.exists and (case.state in ("solving", "solved") or case.record.has_run)


def _announce(design: Design, record: Optimisation) -> None:
    verb, start = "Maximising" if record.sign > 0 else "Minimising", record.shapes[0]
    mean = "the weighted mean of " if len(record.conditions) > 1 else ""
    say(f"{verb} {mean}{record.objective} at {'; '.join(record.conditions)}.")
    rows = zip(record.constraints, start.predicted.constraints, strict=True)
    stated = [f"{text} (the start has {value:.5g})" for text, value in rows]
    say(f"Held: {', '.join([*stated, *record.held]) or 'nothing'}.")
    say(f"The deformation has {design.deformation.count} variables.")
    say(f"start: the model gives {record.objective} = {start.predicted.objective:.5g}.")
    record.warnings += dict.fromkeys(w for own in design.points for w in own.placement.warnings)
    record.warnings += _unfamiliar("start", start, design)
    if design.request.explore and not design.request.loop:
        record.warnings.append(
            "With --explore the search follows gradients that no training shape has taught, so "
            "its gain may not be real. Check it with --solver."
        )
    for text in record.warnings:
        say(f"Warning: {text}")


def _unfamiliar(subject: str, shape: Shape, design: Design) -> list[str]:
    """A warning if `predict` has one for the shape, at its least familiar condition."""
    values = [own[UNFAMILIARITY] for own in shape.predicted.loads]
    if 1 < max(values) <= 1 + FEASIBLE:  # The search has stopped at this limit, and says so.
        return []
    design.use_model(shape.model)
    causes = design.surrogate(shape.shifts).warnings(shape.design, int(np.argmax(values)))
    if max(values) <= 1 and not causes:
        return []
    text = f"The {subject} is unfamiliar to the model, so its prediction is less exact."
    return [" ".join((text, *causes))]


def _write_results(design: Design, record: Optimisation) -> None:
    root, file, nodes = design.request.out, design.shape, design.deformation.nodes
    make_folder(root / "shapes")
    for shape in record.shapes:
        file.write(root / "shapes" / f"{shape.name}{file.suffix}", nodes(shape.design))
    start, best = record.shapes[0], record.shapes[record.best]
    file.write(root / f"shape{file.suffix}", nodes(best.design))
    arrays: dict[str, Any] = {"faces": file.faces}
    for key, shape in (("before", start), ("after", best)):
        design.use_model(shape.model)
        name, pressures = design.surrogate(shape.shifts).pressures(np.array(shape.design))
        arrays |= {f"nodes_{key}": nodes(shape.design), f"pressures_{key}": pressures}
    with atomic_path(root / WALLS) as temporary, temporary.open("wb") as stream:
        np.savez_compressed(stream, pressure_name=name, **arrays)
    rows: list[dict[str, object]] = []
    for shape in record.shapes:
        for number, row in enumerate(shape.history):
            rows.append({"shape": shape.name, "source": "model", "iteration": number, **row})
        if shape.solved:
            means = {
                name: np.average([own[name] for own in shape.solved.loads], 0, record.weights)
                for name in design.goal.loads
            }
            own = {"objective": shape.solved.objective, **means, "error": shape.error}
            rows.append({"shape": shape.name, "source": "solver", "iteration": None, **own})
    write_csv(root / "history.csv", rows)
    record.write(root)
    say(f"Wrote {root / f'shape{file.suffix}'}, which is {best.name}, and history.csv beside it.")
