"""The wall's pressure and shear stress, among arrays that any solver may have named."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import SHEAR, WALL_PRESSURE
from hpc_train.importers.conventions import VELOCITY
from hpc_train.importers.mesh_shots.case import MeshCase

_STRESS = r"wallshear(?:stress)?(?:mean\w*?)?|tau(?:w|wall)?|wss|skinfriction(?:coefficient)?|cf"
_SHEAR_NAME = re.compile(rf"(?:{_STRESS})([xyz])|([xyz])(?:{_STRESS})")
_WALL_NAME = re.compile(r"wall|y.?plus|skin.?friction|heat.?flux", re.IGNORECASE)
_VISCOSITY_NAME = re.compile(r"(?:sv)?mu(?:lam)?|(?:laminar|dynamic)viscosity|viscositymolecular")
_VISCOUS_LAYER = 5.0  # The y+ up to which the velocity grows in proportion to the distance.


@dataclass(frozen=True)
class FirstCell:
    """The flow nearest to each face."""

    velocity: Array
    distance: Array


def is_wall_field(name: str) -> bool:
    """Whether a volume's array of that name has a meaning on the walls only."""
    return bool(_SHEAR_NAME.fullmatch(_letters(name)) or _WALL_NAME.search(name))


def add_wall_fields(
    case: MeshCase,
    fields: Mapping[str, Array],
    first_cell: FirstCell | None,
    viscosity: float | None,
) -> None:
    """`fields` are all that is known on the faces. `viscosity` is that of --reference."""
    shot, shear_names = case.shot, _shear_names(fields)
    for name, values in fields.items():
        if name in ("p", "T"):
            shot.face_fields.setdefault(WALL_PRESSURE if name == "p" else "T_wall", values)
        elif name not in (*shear_names.values(), *VELOCITY, *shot.point_fields):
            shot.face_fields[name] = values
    wall_velocity = case.vectors(fields, VELOCITY)
    slip = None
    if first_cell:
        slip = first_cell.velocity - (0 if wall_velocity is None else wall_velocity)
        slip -= (slip * shot.wall.normals).sum(axis=1, keepdims=True) * shot.wall.normals
    if wall_velocity is not None:
        case.set_wall_velocity(wall_velocity)
    if (shear := _written_shear(case, fields, shear_names, slip)) is not None:
        case.set_shear(shear)
    elif first_cell and slip is not None:
        stored = (own for name, own in fields.items() if _VISCOSITY_NAME.fullmatch(_letters(name)))
        _derive_shear(case, slip, first_cell.distance, viscosity or next(stored, None))
    elif WALL_PRESSURE in shot.face_fields:
        case.warn_of_no_shear(f"If an array is that stress, name it {SHEAR[0]} and so on.")


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _shear_names(fields: Mapping[str, Array]) -> dict[str, str]:
    """The field for each of x, y and z. Our own names win, and a stress wins over a coefficient."""
    names = sorted(fields, key=lambda name: (name in SHEAR, not _is_coefficient(name), -len(name)))
    found = ((_SHEAR_NAME.fullmatch(_letters(name)), name) for name in names)
    return {own[1] or own[2]: name for own, name in found if own}


def _is_coefficient(name: str) -> bool:
    return "coefficient" in name.lower() or _letters(name).strip("xyz") == "cf"


def _written_shear(
    case: MeshCase, fields: Mapping[str, Array], names: dict[str, str], slip: Array | None
) -> Array | None:
    shear = case.vectors({axis: fields[name] for axis, name in names.items()}, "xyz")
    if shear is None or not (shear.any() or case.is_shear_reversed is not None):
        return None
    name = names["x"]
    if _is_coefficient(name):
        if not (scale := case.shot.reference.dynamic_pressure):
            case.notes.append(f"{name} is left out. It needs speed and density in --reference.")
            return None
        shear *= scale
    if case.is_shear_reversed is not None:
        return -shear if case.is_shear_reversed else shear
    if slip is not None and slip.any():
        is_reversed = bool(case.shot.wall.areas @ (shear * slip).sum(axis=1) < 0)
        reason = "it opposes the flow beside the wall"
    else:
        is_reversed = name.startswith("wallShearStress")
        reason = "that is OpenFOAM's name for it"
    if is_reversed:
        case.notes.append(f"{name} is taken for the stress on the fluid, since {reason}: reversed.")
    case.is_shear_reversed = is_reversed
    return -shear if is_reversed else shear


def _derive_shear(
    case: MeshCase, slip: Array, distance: Array, viscosity: Array | float | None
) -> None:
    if viscosity is None:
        case.warn_of_no_shear(
            "To derive it, pass --reference viscosity=VALUE: the dynamic viscosity, or the "
            "kinematic one if the pressure is per unit density."
        )
        return
    case.set_shear(slip * (viscosity / distance)[:, None])
    case.attributes["shear"] = "derived"
    case.notes.append(
        "It has no wall shear stress, so that is derived from the velocity in the first cell and "
        "the viscosity."
    )
    reynolds = np.linalg.norm(slip, axis=1) * distance * case.shot.reference.density / viscosity
    if (y_plus := np.sqrt(np.median(reynolds))) > _VISCOUS_LAYER:
        case.warnings["coarse wall"] = (
            f"The first cell is at a y+ of {y_plus:.0f} or more, so the derived shear stress is "
            "too low. Export the solver's own."
        )
