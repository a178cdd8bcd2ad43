"""The built-in solver: lattice Boltzmann flow past a NACA four-digit section, or a shape.dat.

It keeps the contract of a user's solver: `solve` runs in a process of its own, in the case's
folder. The domain, Re and the coefficients are those of `hpc-train generate`.
"""

import json
import math
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.datasets.geometry_files import read_onto
from hpc_train.datasets.layout import SDF
from hpc_train.geometry import domain, shapes
from hpc_train.geometry.canvas import Pose, solver_canvas
from hpc_train.importers.prepared import folder_parameters
from hpc_train.util.errors import InputError, suggest

REYNOLDS = "Re"
COEFFICIENTS = ("Cd", "Cl")
# Each parameter's default, and the least and the greatest value that it may have.
PARAMETERS = {
    REYNOLDS: (20.0, domain.MIN_REYNOLDS, domain.MAX_REYNOLDS[2]),
    "alpha": (0.0, -90, 90),
    "thickness": (0.18, 0.04, 1),
    "camber": (0.0, -0.2, 0.2),
    "crest": (0.4, 0.1, 0.9),
    "chord": (1.25, 0.2, 2.5),
}
# The ranges of a campaign that names none.
RANGES = {
    REYNOLDS: {"low": 5, "high": 40, "log": True},
    "alpha": {"low": -10, "high": 20},
    "thickness": {"low": 0.12, "high": 0.3},
    "camber": {"low": 0, "high": 0.08},
}
_CELLS = 64
_MAIN = "from hpc_train.design.solving.builtin import solve; solve({})"


def command(grid: str | None) -> tuple[str, ...]:
    # The case's folder is the current one, from which a source tree could not be imported.
    root = str(Path(__file__).resolve().parents[3])
    path = f"import sys; sys.path.append({root!r}); "
    return sys.executable, "-c", path + _MAIN.format(_cells(grid))


def check(names: Collection[str], grid: str | None) -> None:
    if unknown := [name for name in names if name not in PARAMETERS]:
        raise InputError(
            f"The built-in solver has no parameter {unknown[0]}; it has {', '.join(PARAMETERS)}. "
            f"For your own solver, add `solver:` with `run`.{suggest(unknown[0], PARAMETERS)}"
        )
    _cells(grid)


def check_value(name: str, value: float) -> None:
    _, low, high = PARAMETERS[name]
    if not low <= value <= high:
        raise InputError(f"{name} is {value:g}, but must be from {low:g} to {high:g}.")


def prepare(folder: Path, grid: str | None) -> str:
    """Write the signed distance. Returns why the case cannot be solved, if so."""
    try:
        geometry, _ = _read_case(folder, cells := _cells(grid))
        domain.check_obstacles(sdf := domain.sample_distance(geometry, cells))
    except (InputError, ValueError) as error:
        return str(error)
    if (sdf > 0).all():
        return f"The section covers none of {cells} cells per side. Give a finer `grid`."
    centres = domain.cell_centres(cells)
    np.savez(folder / "geometry.npz", x=centres, y=centres, SDF=sdf)
    return ""


def solve(cells: int, folder: Path = Path()) -> None:
    from hpc_train.solvers import lbm  # It loads numba, which is slow.

    geometry, reynolds = _read_case(folder, cells)
    results: dict[str, object]
    try:
        lbm.check_wake(geometry, reynolds)
        flow = lbm.solve(geometry, cells, reynolds)
    except lbm.NoSteadyFlow as error:
        print(error)
        results = {"converged": False, "reason": str(error)}
    else:
        print(f"Converged in {flow.steps} steps, to a residual of {flow.residual:.2g}.")
        centres = domain.cell_centres(cells)
        arrays: dict[str, Any] = {"x": centres, "y": centres, SDF: flow.sdf, **flow.fields}
        np.savez(folder / "flow.npz", **arrays)
        results = dict(zip(COEFFICIENTS, (flow.drag, flow.lift), strict=True))
        results[REYNOLDS] = reynolds
    (folder / "results.json").write_text(json.dumps(results, indent=2) + "\n")


def _read_case(folder: Path, cells: int) -> tuple[domain.Obstacles, float]:
    given = folder_parameters(folder)
    values = {name: given.get(name, default) for name, (default, *_) in PARAMETERS.items()}
    for name, value in values.items():
        check_value(name, value)
    reynolds, alpha = values.pop(REYNOLDS), values.pop("alpha")
    if outline := next(folder.glob("shape.*"), None):
        pose = Pose(angle=alpha, chord=values["chord"])
        return read_onto(outline, solver_canvas(2, cells), pose).geometry, reynolds
    return shapes.Geometry((shapes.Naca(0, 0, **values, attack=math.radians(alpha)),)), reynolds


def _cells(grid: str | None) -> int:
    sides = set((grid or str(_CELLS)).lower().replace(",", "x").split("x"))
    try:
        if len(sides) > 1 or not (side := sides.pop().strip()).isdecimal():
            raise ValueError("The built-in solver's grid is square, such as 128 or 128x128.")
        domain.check_settings(int(side), domain.MIN_REYNOLDS)
    except ValueError as error:
        raise InputError(f"solver: grid {grid}: {error}") from None
    return int(side)
