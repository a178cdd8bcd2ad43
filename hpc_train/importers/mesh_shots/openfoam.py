"""OpenFOAM cases as mesh shots."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.openfoam import settings as foam_settings
from hpc_train.datasets.openfoam.case import SLIP, FoamCase, is_case, times_with_fields
from hpc_train.datasets.openfoam.dictionaries import Dictionary
from hpc_train.datasets.openfoam.shear import derive_shear
from hpc_train.datasets.openfoam.solver_output import why_not_converged
from hpc_train.distributed.console import say
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import WALL_PRESSURE, Reference
from hpc_train.importers.conventions import renamed, with_usual_names
from hpc_train.importers.mesh_shots.case import MeshCase, named_patches, with_stated
from hpc_train.importers.mesh_shots.force_check import check_forces
from hpc_train.importers.mesh_shots.openfoam_geometry import FoamGeometry
from hpc_train.importers.mesh_shots.table import stated_values
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import Source, SourceError, entries, pick_step, reading
from hpc_train.util.errors import InputError

CREDIT = ""
SUFFIXES = (".foam",)
_SHEAR_FIELD = "wallShearStress"
_WALL_FIELD = re.compile(r"wall[A-Z].*|yPlus")  # These are 0 in the cells.
_GEOMETRY_FIELD = re.compile(r"C[xyz]?|V|cellDist|cellLevel|nSurfaceLayers|thickness(Fraction)?")
_WRITE_SHEAR = "Run the solver with `-postProcess -func wallShearStress -latestTime`."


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
    for source in found if settings.with_fields else ():  # This is quick, so it comes first.
        with reading(source.path):
            _time(source.path, settings)
    return found


def read(source: Source, settings: Settings) -> Iterator[MeshCase]:
    foam = FoamCase(source.path, _time(source.path, settings))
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
    if settings.with_fields:
        _add_fields(case, foam, stored, geometry.faces)
        if len(shot.wall) and "U" in foam.field_classes:
            case.set_wall_velocity(foam.on_faces("U", geometry.faces)[:, case.axes])
            _add_shear(case, foam, stored, geometry.faces, has_mass, stated.get("viscosity"))
        case.attributes |= {
            "time": str(foam.time),
            "pressure": "static" if has_mass else "kinematic",
        }
        if reason := why_not_converged(foam):
            case.warnings["not converged"] = f"It did not converge: {reason}."
        elif reason is None:
            case.notes.append("It has no solver log or residuals, so convergence is not checked.")
        if setup and own_reference.speed and not settings.rename.keys() & {"p", _SHEAR_FIELD}:
            check_forces(case, foam, setup.name, own_reference, geometry)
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


def _add_fields(case: MeshCase, foam: FoamCase, stored: dict[str, str], faces: Array) -> None:
    """`stored` has the name of each field's file, by the field's name after --rename."""
    on_cells: dict[str, Array] = {}
    on_faces: dict[str, Array] = {}
    for name, file in stored.items():
        if name.startswith(_SHEAR_FIELD) or _GEOMETRY_FIELD.fullmatch(name):
            continue
        is_on_wall = bool(_WALL_FIELD.fullmatch(name))
        values = foam.on_faces(file, faces) if is_on_wall else foam.field(file).cells
        into = on_faces if is_on_wall else on_cells
        if values.ndim == 1:
            into[name] = values
        else:
            into |= {
                f"{name}_{a}": values[:, axis] for a, axis in zip("xyz", case.axes, strict=False)
            }
        if name in ("p", "T"):
            on_faces[WALL_PRESSURE if name == "p" else "T_wall"] = foam.on_faces(file, faces)
    case.shot.point_fields = with_usual_names(on_cells)
    case.shot.face_fields = with_usual_names(on_faces) if len(faces) else {}


def _add_shear(
    case: MeshCase,
    foam: FoamCase,
    stored: dict[str, str],
    faces: Array,
    has_mass: bool,
    stated_viscosity: float | None,
) -> None:
    wall, shear = case.shot.wall, np.zeros((len(faces), 3))
    if file := stored.get(_SHEAR_FIELD):
        shear = -foam.on_faces(file, faces)  # OpenFOAM writes the stress on the fluid.
        if has_mass and not foam.field(file).has_mass:
            if "rho" not in foam.field_classes:
                case.warn_of_no_shear(f"Its {file} is per unit density, so write the field rho.")
                return
            shear *= foam.on_faces("rho", faces)[:, None]
    # The function leaves 0 on the patches that it was not asked for.
    assert wall.patches is not None
    missing = ~np.isin(wall.patches, wall.patches[shear.any(axis=1)])
    if missing.any():
        viscosity = foam_settings.wall_viscosity(foam, faces[missing], has_mass=has_mass)
        if stated_viscosity:
            viscosity = np.full(missing.sum(), stated_viscosity)
        if viscosity is None:
            case.warn_of_no_shear(f"Its viscosity is not known either. {_WRITE_SHEAR}")
            return
        shear[missing] = derive_shear(foam, faces[missing], viscosity)
        names = ", ".join(wall.patch_names[n] for n in np.unique(wall.patches[missing]))
        case.attributes["shear"] = "derived"
        case.notes.append(
            f"The solver wrote no wall shear stress on {names}, so it is derived from the "
            "velocity in the first cell and the viscosity."
        )
    case.set_shear(shear[:, case.axes])
