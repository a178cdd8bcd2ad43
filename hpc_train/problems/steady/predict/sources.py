"""The files and folders that hold the cases of `predict` on a grid."""

from pathlib import Path

from hpc_train.datasets.find_files import find_files
from hpc_train.datasets.geometry_files import SUFFIXES, list_geometries
from hpc_train.datasets.openfoam.case import is_case
from hpc_train.distributed.console import say
from hpc_train.importers.prepared import is_prepared_case
from hpc_train.problems.steady.predict.writers import is_prediction
from hpc_train.util.errors import InputError


def find_sources(source: Path) -> tuple[list[Path], bool]:
    """A folder's shots, or else its other geometry: a data set may have pictures beside it.

    Also whether files that `predict` wrote lie among the shots.
    """
    if not source.is_dir():
        if source.exists() and source.suffix.lower() not in SUFFIXES:
            raise InputError(
                f"{source}: a geometry's name must end in {', '.join(SUFFIXES)}. `hpc-train "
                "import` turns other formats into shots."
            )
        return list_geometries(source), False
    if _is_solver_case(source):
        return [source], False
    if (cases := sorted(filter(_is_solver_case, source.iterdir()))) and not _has_shapes(source):
        return cases, False
    found = [path for own in find_files(source).values() for path in own]
    shots = [path for path in found if not is_prediction(path)]
    if shots and not any(path.parent == source for path in shots):
        return shots, shots != found
    others = [p for p in sorted(set(list_geometries(source)) - set(found)) if not is_prediction(p)]
    if shots and others:
        say(f"{source} holds HDF5 or NetCDF files, so {len(others)} of other kinds are left out.")
    if not (shots or others):
        raise InputError(f"{source} holds only what `predict` wrote. Name the shapes' folder.")
    return shots or others, shots != found


def _is_solver_case(folder: Path) -> bool:
    """Whether it is an OpenFOAM case, or has a parameters.json beside a mesh or an .npz file."""
    if not (folder.is_dir() and is_prepared_case(folder)):
        return False
    return is_case(folder) or not (_has_shapes(folder) or any(find_files(folder).values()))


def _has_shapes(folder: Path) -> bool:
    return any(
        own.suffix.lower() in SUFFIXES and not is_prediction(own) for own in folder.iterdir()
    )
