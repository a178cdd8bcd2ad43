"""Flows on meshes, in VTK's formats, resampled on a uniform grid."""

from collections.abc import Iterator
from pathlib import Path

from hpc_train.datasets.files import Fault
from hpc_train.datasets.shot_file import check_grid
from hpc_train.geometry.grids import Array
from hpc_train.importers.conventions import with_usual_names
from hpc_train.importers.frames import ImportedTrajectory
from hpc_train.importers.mesh_shots.table import stated_values
from hpc_train.importers.meshes import cases
from hpc_train.importers.meshes.flow import MeshFlow
from hpc_train.importers.meshes.parameters import (
    RESULTS_NOTE,
    case_parameters,
    is_result,
    stated_inputs,
)
from hpc_train.importers.meshes.regridding import Regridder
from hpc_train.importers.meshes.resampling import resample
from hpc_train.importers.meshes.steps import VtkSteps
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import ImportedShot, Source, SourceError, reading
from hpc_train.util.errors import InputError

CREDIT = ""
SUFFIXES = cases.SUFFIXES


def find(place: Path, settings: Settings) -> list[Source]:
    return checked(cases.find_cases(place, settings), settings)


def read(source: Source, settings: Settings) -> Iterator[ImportedShot]:
    if not settings.time_span:
        yield on_grid(MeshFlow(source, settings), source.name, settings)
        return
    steps = VtkSteps(source, settings)
    flow = MeshFlow(steps.last, settings, steps.last_blocks)
    sample = on_grid(flow, source.name, settings)
    sample.notes, sample.warnings = sample.notes + steps.notes, sample.warnings | steps.warnings
    stated = stated_values(source.name, settings)
    add_reference(sample, stated.get("length"), stated.get("speed"))
    regrid = Regridder(flow.mesh, sample.coordinates)

    def read_step(index: int) -> dict[str, Array]:
        with reading(steps.path(index)):
            return regrid(steps.blocks(index))

    yield ImportedTrajectory.like(sample, steps.plan, read_step)


def add_reference(sample: ImportedShot, length: float | None, speed: float | None) -> None:
    """These turn a trajectory's frequency into a Strouhal number."""
    known = {"reference_length": length, "reference_speed": speed}
    sample.attributes |= {name: value for name, value in known.items() if value}


def checked(found: list[Source], settings: Settings) -> list[Source]:
    """A bad grid or a missing row should not come up an hour into the work."""
    assert settings.grid
    if settings.reference and not settings.time_span:
        raise InputError("With --grid, --reference applies to trajectories only. Leave it out.")
    try:
        check_grid(settings.grid)
    except Fault as fault:
        raise InputError(f"--grid: {fault}") from None
    for source in found:
        with reading(source.path):
            stated_values(source.name, settings)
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
