"""OpenFOAM cases as mesh shots."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.openfoam import settings as foam_settings
from hpc_train.datasets.openfoam.case import SLIP, FoamCase, is_case, times_with_fields
from hpc_train.datasets.openfoam.dictionaries import Dictionary
from hpc_train.datasets.openfoam.solver_output import why_not_converged
from hpc_train.datasets.openfoam.times import steady_scheme
from hpc_train.distributed.console import say
from hpc_train.geometry.loads import Reference
from hpc_train.importers.common_step import CommonStep
from hpc_train.importers.conventions import renamed
from hpc_train.importers.mesh_shots.case import MeshCase, MeshSeries, named_patches, with_stated
from hpc_train.importers.mesh_shots.force_check import ForceCheck
from hpc_train.importers.mesh_shots.openfoam_fields import SHEAR_FIELD, add_flow
from hpc_train.importers.mesh_shots.openfoam_geometry import FoamGeometry
from hpc_train.importers.mesh_shots.openfoam_steps import FoamSteps
from hpc_train.importers.mesh_shots.table import stated_values
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import Source, SourceError, entries, pick_step, reading
from hpc_train.util.errors import InputError

CREDIT = ""
SUFFIXES = (".foam",)


def find(place: Path, settings: Settings) -> list[Source]:
    folder = place.parent if place.suffix.lower() in (".foam", ".openfoam") else place
    if is_case(folder):
        folders = [folder]
    else:
        folders = [path for path in entries(folder) if path.is_dir()] if folder.is_dir() else []
        if not any(map(is_case, folders)) and (not folder.is_dir() or entries(folder)):
            raise InputError(
                f"{place} is no OpenFOAM case, and holds none. A case has system/controlDict."
            )
    for other in (path for path in folders if not is_case(path)):
        say(f"Passing over {other}: it is no OpenFOAM case.")
    found = [Source(p.name or p.resolve().name, p) for p in folders if is_case(p)]
    steps = CommonStep()
    for source in found if settings.with_fields else ():  # This is quick, so it comes first.
        with reading(source.path):
            if settings.time_span:
                steps.compare(source.path, FoamSteps(source.path, settings).plan.times)
            else:
                _time(source.path, settings)
    return found


def read(source: Source, settings: Settings) -> Iterator[MeshCase]:
    steps = FoamSteps(source.path, settings) if settings.time_span else None
    foam = steps.open() if steps else FoamCase(source.path, _time(source.path, settings))
    names = renamed(list(foam.field_classes), settings.rename if settings.with_fields else {})
    stored = {new: old for old, new in names.items()}
    has_mass = "p" in stored and foam.field(stored["p"]).has_mass
    setups = foam_settings.force_setups(foam, has_mass=has_mass)
    conditions, notes = foam.initial_conditions("U"), list[str]()
    walls = _walls(foam, conditions, [name for own in setups for name in own.patches], settings)
    notes.append(f"The walls are {', '.join(walls) or 'none'}. --walls names others.")

    geometry = FoamGeometry(foam.mesh, walls)
    shot = MeshShot(geometry.points, geometry.wall, volumes=geometry.volumes, cells=geometry.cells)
    case = MeshCase(source.name, shot, geometry.axes, geometry.build_mesh, on_cells=True)
    case.foam, case.foam_faces, case.notes = foam, geometry.faces, notes + geometry.notes
    setup = next((own for own in setups if set(own.patches) <= set(walls)), None)
    stated = stated_values(source.name, settings)
    own_reference = geometry.reference(setup.reference) if setup else Reference()
    shot.reference = with_stated(own_reference, stated)
    _check_density(shot.reference, has_mass, "density" in stated or bool(own_reference.speed))
    if setups and not setup:
        case.notes.append(f"{setups[0].name} is not used, since --walls lacks some of its patches.")
    if setup and set(setup.patches) != set(walls):
        counted = np.isin(walls, setup.patches)[shot.wall.patches]
        shot.wall = replace(shot.wall, in_forces=counted)
        case.notes.append(f"Forces are those on {', '.join(setup.patches)}, as in {setup.name}.")

    if nu := foam_settings.kinematic_viscosity(foam):
        shot.parameters["nu"] = nu
    if (inflow := foam_settings.inflow(foam, conditions, walls)) is not None:
        shot.parameters |= {
            f"inflow_{a}": float(inflow[n]) for a, n in zip("xyz", case.axes, strict=False)
        }
    if not settings.with_fields:
        yield case
        return

    times = [steps.folders[index].name for index in steps.plan.stored] if steps else [foam.time]
    forces = None
    if setup and own_reference.speed and not settings.rename.keys() & {"p", SHEAR_FIELD}:
        forces = ForceCheck(foam, times, setup.name, own_reference, geometry)

    def add_step(into: MeshCase, step: FoamCase) -> dict[str, float]:
        add_flow(into, step, stored, has_mass=has_mass, viscosity=stated.get("viscosity"))
        return forces.check(into, step.time) if forces else {}

    solvers_own = add_step(case, foam)
    case.attributes["pressure"] = "static" if has_mass else "kinematic"
    if reason := why_not_converged(foam):
        case.warnings["not converged"] = f"It did not converge: {reason}."
    elif reason is None:
        case.notes.append("It has no solver log or residuals, so convergence is not checked.")
    if forces:
        forces.add_notes(case)
    if steps:

        def read_step(index: int) -> MeshCase:
            own = case.without_fields()
            own.shot.results = add_step(own, steps.at(index))
            return own

        case.series = MeshSeries(
            steps.plan, [own.time for own in steps.folders], read_step, steps.notes
        )
        case.warnings |= steps.warnings
    else:
        case.attributes |= {"time": str(foam.time), **solvers_own}
        scheme = foam.dictionary("system/fvSchemes").section("ddtSchemes")
        if settings.time is None and scheme and not steady_scheme(foam.folder):
            case.notes.append("It is solved in time. Its last time is used; --time all keeps all.")
    yield case


def _time(folder: Path, settings: Settings) -> str | None:
    times = times_with_fields(folder)
    if not settings.with_fields:
        return next(iter(times[-1:]), None)
    if not times or (settings.time is None and float(times[-1]) == 0):
        raise SourceError(
            "it is not solved: it has no time folder with fields after 0. Solve it, or move it "
            "out of the source."
        )
    return times[-1] if settings.time is None else times[pick_step(len(times), settings)]


def _walls(
    foam: FoamCase, conditions: dict[str, Dictionary], loaded: list[str], settings: Settings
) -> list[str]:
    """Patches on which the fluid sticks, and those whose forces the solver sums."""
    patches = {
        name: patch
        for name, patch in foam.mesh.patches.items()
        if len(patch.faces) and patch.kind != "empty" and not patch.kind.startswith("processor")
    }
    if settings.walls is None:
        kinds = {name: conditions.get(name, Dictionary()).word("type") for name in patches}
        return [
            name
            for name, patch in patches.items()
            if name in loaded
            or kinds[name] == "noSlip"
            or ("wall" in patch.kind.lower() and kinds[name] not in SLIP)
        ]
    return named_patches(settings.walls, list(patches))


def _check_density(reference: Reference, has_mass: bool, is_known: bool) -> None:
    if not has_mass and reference.density != 1:
        raise SourceError(
            "its pressure is per unit density, as are its forces. Leave density out of --reference."
        )
    if has_mass and reference.speed and not is_known:
        raise SourceError(
            "its pressure is in pascals. Add the free stream's density to --reference."
        )
