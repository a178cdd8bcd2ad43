"""What a case's dictionaries state: its viscosity, its inflow, and the setup of its forces."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hpc_train.datasets.openfoam.case import FoamCase
from hpc_train.datasets.openfoam.dictionaries import Dictionary
from hpc_train.datasets.openfoam.solver_output import read_history
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import Reference, Vector

_PROPERTIES = ("transportProperties", "physicalProperties", "thermophysicalProperties")
_TURBULENCE = ("constant/turbulenceProperties", "constant/momentumTransport")
_INFLOW = {"freestreamValue": "freestream", "value": "fixedValue", "uniformValue": "uniformFixed"}


@dataclass(frozen=True)
class ForceSetup:
    """A function of the type forceCoeffs or forces, in the case's own three dimensions."""

    name: str
    patches: list[str]
    reference: Reference


def kinematic_viscosity(case: FoamCase) -> float | None:
    """That of a Newtonian fluid of constant density."""
    entries = _properties(case)
    model = entries.word("transportModel") or entries.word("viscosityModel")
    return entries.number("nu") if model in ("", "Newtonian", "constant") else None


def wall_viscosity(case: FoamCase, faces: Array, *, has_mass: bool) -> Array | None:
    """With the wall function's share, in the unit that suits the pressure. None if unknown."""
    known = {
        name: case.on_faces(name, faces)
        for name in ("nu", "nut", "rho", "T")
        if name in case.field_classes
    }
    turbulence = case.dictionary(*_TURBULENCE)
    is_laminar = turbulence.word("simulationType") in ("", "laminar")
    laminar = turbulence.section("laminar")
    if (laminar.word("laminarModel") or laminar.word("model")) not in ("", "Stokes"):
        return None
    eddy = np.zeros(len(faces)) if is_laminar else known.get("nut")
    if not has_mass:
        nu = known.get("nu", kinematic_viscosity(case))
        return None if nu is None or eddy is None else nu + eddy
    transport = _properties(case).section("mixture", "transport")
    mu: Any = transport.number("mu")
    factor, offset = transport.number("As"), transport.number("Ts")
    if mu is None and factor and offset and "T" in known:  # Sutherland's law.
        mu = factor * np.sqrt(known["T"]) / (1 + offset / known["T"])
    if mu is None or eddy is None or not (is_laminar or "rho" in known):
        return None
    return np.asarray(mu + known.get("rho", 0) * eddy)


def _properties(case: FoamCase) -> Dictionary:
    return case.dictionary(*(f"constant/{name}" for name in _PROPERTIES))


def inflow(case: FoamCase, conditions: dict[str, Dictionary], walls: list[str]) -> Array | None:
    """The mean velocity that the boundary `conditions` fix on the open patches."""
    total, area = np.zeros(3), 0.0
    for name, condition in conditions.items():
        kind, faces = condition.word("type"), case.mesh.patches[name].faces
        key = next((key for key, start in _INFLOW.items() if kind.startswith(start)), "")
        velocity = condition.numbers(key)
        if name not in walls and velocity is not None and velocity.shape in ((3,), (len(faces), 3)):
            areas = np.linalg.norm(case.mesh.face_geometry[1][faces], axis=1, keepdims=True)
            total, area = total + (areas * velocity).sum(0), area + areas.sum()
    return total / area if area else None


def force_setups(case: FoamCase, *, has_mass: bool) -> list[ForceSetup]:
    """Those with coefficients come first, and among them that with the most patches."""
    functions = case.dictionary("system/controlDict").section("functions")
    functions = functions or case.dictionary("system/functions")
    setups = []
    for name in functions:
        entries = functions.section(name)
        is_off = entries.word("enabled") in ("false", "no", "off")
        if entries.word("type").startswith(("forceCoeffs", "forces")) and not is_off:
            patterns = entries.words("patches")
            patches = [
                patch.name
                for patch in case.mesh.patches.values()
                if len(patch.faces) and any(map(patch.is_named_by, patterns))
            ]
            history = read_history(case.folder, name, case.time)
            reference = _reference(entries, history.header if history else {}, has_mass)
            setups += [ForceSetup(name, patches, reference)] if patches else []
    return sorted(setups, key=lambda own: (own.reference.speed is None, -len(own.patches)))


def _reference(entries: Dictionary, header: dict[str, Array], has_mass: bool) -> Reference:
    """The `header` of the function's output has the values that code in the dictionary computes."""

    def stated(key: str, shape: tuple[int, ...]) -> Any:
        values = (own for own in (entries.numbers(key), header.get(key)) if own is not None)
        return next((own for own in values if own.shape == shape), None)

    def direction(key: str, default: Any) -> Vector:
        vector = stated(key, (3,))
        x, y, z = default if vector is None or not vector.any() else vector / np.linalg.norm(vector)
        return float(x), float(y), float(z)

    speed, area, length, density, pressure = (
        None if (value := stated(key, ())) is None else float(value)
        for key in ("magUInf", "Aref", "lRef", "rhoInf", "pRef")
    )
    drag, lift = direction("dragDir", (1, 0, 0)), direction("liftDir", (0, 1, 0))
    centre = stated("CofR", (3,))
    # Without the directions or the density, the coefficients would be wrong, so they stay unknown.
    is_complete = all(stated(key, (3,)) is not None for key in ("dragDir", "liftDir"))
    return Reference(
        speed=speed if is_complete and (density or not has_mass) else None,
        area=area,
        length=length,
        density=density or 1.0 if has_mass else 1.0,
        pressure=(pressure or 0.0) / (1.0 if has_mass else density or 1.0),
        drag_direction=drag,
        lift_direction=lift,
        pitch_axis=direction("pitchAxis", np.cross(lift, drag)),
        centre=(0.0, 0.0, 0.0) if centre is None else tuple(centre.tolist()),
    )
