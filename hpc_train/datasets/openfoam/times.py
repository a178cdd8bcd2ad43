"""A case's time folders, as the steps of a flow that changes in time."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hpc_train.datasets.files import Fault
from hpc_train.datasets.openfoam.case import fields_by_time, processors
from hpc_train.datasets.openfoam.dictionaries import Dictionary, read_dictionary, stored
from hpc_train.util.errors import InputError

_SUM_ROUNDING = 1e-9  # The solver adds up its steps, so its 100 may be 99.9999999998.


@dataclass(frozen=True)
class TimeFolder:
    name: str
    time: float  # More exact than the name, which timePrecision has rounded.
    fields: dict[str, str]  # The class of each.
    is_reconstructed: bool
    is_from_solver: bool  # Whether it has the file uniform/time, which a solver writes.


def time_folders(case: Path) -> list[TimeFolder]:
    """Those with fields, in order."""
    found = []
    for folder, fields in fields_by_time(case):
        name, clock = folder.name, Dictionary()
        with suppress(InputError):  # A solver may have been killed while it wrote this.
            clock = read_dictionary(folder / "uniform/time", case)
        time, exact = float(name), clock.number("value")
        # A folder that was copied or renamed still has the time of the original.
        if exact and clock.word("name") == name and abs(exact - time) > _SUM_ROUNDING * time:
            time = exact
        found.append(TimeFolder(name, time, fields, folder.parent == case, bool(clock)))
    return found


def new_mesh_between(case: Path, first: TimeFolder, last: TimeFolder) -> Path | None:
    """The points that a moving or refined mesh has written after `first`, if any."""
    folders = (case, *(part.folder for part in processors(case)[:1]))
    for mesh in (path for folder in folders for path in sorted(folder.glob("[0-9]*/polyMesh"))):
        with suppress(ValueError):
            is_within = float(first.name) < float(mesh.parent.name) <= float(last.name)
            if is_within and (points := stored(mesh / "points")):
                return points.relative_to(case)
    return None


def steady_scheme(case: Path) -> str:
    """The name of its time scheme if that only iterates towards a steady flow, or else ""."""
    scheme = read_dictionary(case / "system/fvSchemes", case).section("ddtSchemes").word("default")
    return scheme if scheme in ("steadyState", "localEuler") else ""


def refuse_iterations(case: Path) -> None:
    if scheme := steady_scheme(case):
        raise Fault(
            f"it is a steady case: its ddtSchemes are {scheme}, so its steps are iterations and "
            "no times. Import it with --time last, or solve it in time, as with pimpleFoam."
        )
