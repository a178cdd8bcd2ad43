"""The fields of an OpenFOAM case at one time, on its cells and on its walls."""

import re

import numpy as np

from hpc_train.datasets.openfoam import settings as foam_settings
from hpc_train.datasets.openfoam.case import FoamCase
from hpc_train.datasets.openfoam.shear import derive_shear
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import WALL_PRESSURE
from hpc_train.importers.conventions import with_usual_names
from hpc_train.importers.mesh_shots.case import MeshCase

SHEAR_FIELD = "wallShearStress"
_WALL_FIELD = re.compile(r"wall[A-Z].*|yPlus")  # These are 0 in the cells.
_GEOMETRY_FIELD = re.compile(r"C[xyz]?|V|cellDist|cellLevel|nSurfaceLayers|thickness(Fraction)?")
_WRITE_SHEAR = "Run the solver with `-postProcess -func wallShearStress`."


def add_flow(
    case: MeshCase,
    foam: FoamCase,
    stored: dict[str, str],
    *,
    has_mass: bool,
    viscosity: float | None,
) -> None:
    """`stored` has the name of each field's file, by the field's name after --rename."""
    faces = case.foam_faces
    assert faces is not None
    _add_fields(case, foam, stored, faces)
    if len(faces) and "U" in foam.field_classes:
        case.set_wall_velocity(foam.on_faces("U", faces)[:, case.axes])
        _add_shear(case, foam, stored, faces, has_mass, viscosity)


def _add_fields(case: MeshCase, foam: FoamCase, stored: dict[str, str], faces: Array) -> None:
    on_cells: dict[str, Array] = {}
    on_faces: dict[str, Array] = {}
    for name, file in stored.items():
        if name.startswith(SHEAR_FIELD) or _GEOMETRY_FIELD.fullmatch(name):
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
    if file := stored.get(SHEAR_FIELD):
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
