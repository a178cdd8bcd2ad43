"""Flows on meshes, in VTK's formats, resampled on a uniform grid."""

from collections.abc import Iterator
from pathlib import Path

from hpc_train.datasets.files import Fault
from hpc_train.datasets.shot_file import check_grid
from hpc_train.importers.conventions import with_usual_names
from hpc_train.importers.meshes import cases
from hpc_train.importers.meshes.flow import MeshFlow
from hpc_train.importers.meshes.parameters import (
    RESULTS_NOTE,
    case_parameters,
    is_result,
    stated_inputs,
)
from hpc_train.importers.meshes.resampling import resample
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import ImportedShot, Source, SourceError
from hpc_train.util.errors import InputError

CREDIT = ""
SUFFIXES = cases.SUFFIXES


def find(place: Path, settings: Settings) -> list[Source]:
    return checked(cases.find_cases(place, settings), settings)


def read(source: Source, settings: Settings) -> Iterator[ImportedShot]:
    yield on_grid(MeshFlow(source, settings), source.name, settings)


def checked(found: list[Source], settings: Settings) -> list[Source]:
    """A bad grid or a missing row should not come up an hour into the work."""
    assert settings.grid
    try:
        check_grid(settings.grid)
    except Fault as fault:
        raise InputError(f"--grid: {fault}") from None
    for source in found:
        case_parameters(settings.parameters, source.name)
    return found


def on_grid(flow: MeshFlow, case: str, settings: Settings) -> ImportedShot:
    sample = resample(flow, settings)
    parameters = with_usual_names(case_parameters(settings.parameters, case))
    if both := parameters.keys() & sample.fields.keys():
        raise SourceError(f"{min(both)} is a field, and a column of --parameters. Rename one.")
    sample.fields |= parameters
    if results := [name for name in parameters if is_result(name, settings.inputs)]:
        sample.notes.append(RESULTS_NOTE.format(", ".join(results)))
    if settings.inputs is None:
        sample.inputs += [name for name in parameters if name not in results]
    else:
        sample.inputs += stated_inputs(settings.inputs, parameters)
    return sample
