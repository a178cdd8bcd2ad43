"""Flows on meshes, in VTK's formats, resampled on a uniform grid."""

from collections.abc import Iterator
from pathlib import Path

from hpc_train.datasets.files import Fault
from hpc_train.datasets.shot_file import check_grid
from hpc_train.importers.conventions import with_usual_names
from hpc_train.importers.meshes import cases
from hpc_train.importers.meshes.flow import MeshFlow
from hpc_train.importers.meshes.parameters import case_parameters
from hpc_train.importers.meshes.resampling import resample
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import ImportedShot, Source, SourceError
from hpc_train.util.errors import InputError

CREDIT = ""
SUFFIXES = cases.SUFFIXES


def find(place: Path, settings: Settings) -> list[Source]:
    if settings.grid is None:
        raise InputError("--format vtk needs the cells to resample on, such as --grid 256x128.")
    try:
        check_grid(settings.grid)
    except Fault as fault:
        raise InputError(f"--grid: {fault}") from None
    found = cases.find_cases(place, settings)
    for source in found:  # A missing row should not come up an hour into the work.
        case_parameters(settings.parameters, source.name)
    return found


def read(source: Source, settings: Settings) -> Iterator[ImportedShot]:
    sample = resample(MeshFlow(source, settings), settings)
    parameters = with_usual_names(case_parameters(settings.parameters, source.name))
    if both := parameters.keys() & sample.fields.keys():
        raise SourceError(f"{min(both)} is a field, and a column of --parameters. Rename one.")
    sample.fields |= parameters
    sample.inputs += parameters
    yield sample
