"""Forces, moments and their coefficients, from the pressure and the shear stress on a wall."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

WALL_PRESSURE = "p_wall"
SHEAR = ("tau_x", "tau_y", "tau_z")
Vector = tuple[float, float, float]
ArrayT = TypeVar("ArrayT", bound=Any)  # A NumPy array or a tensor.


@dataclass(frozen=True)
class Reference:
    """What turns loads into coefficients. Vectors have three components, in 2-D too."""

    speed: float | None = None
    area: float | None = None  # In 2-D, per unit depth.
    length: float | None = None
    density: float = 1.0  # It is 1 where the pressure is per unit density.
    pressure: float = 0.0  # It is taken off the wall pressure, for Cp and for the forces.
    drag_direction: Vector = (1.0, 0.0, 0.0)
    lift_direction: Vector = (0.0, 1.0, 0.0)
    pitch_axis: Vector = (0.0, 0.0, 1.0)
    centre: Vector = (0.0, 0.0, 0.0)  # Of the moments.

    @property
    def dynamic_pressure(self) -> float | None:
        return 0.5 * self.density * self.speed**2 if self.speed else None


def integrate_loads(
    centres: ArrayT,
    normals: ArrayT,
    areas: ArrayT,
    fields: Mapping[str, ArrayT],
    reference: Reference,
) -> dict[str, ArrayT]:
    """The sums over all faces: `force_x`, `moment_z`, `Cd` and so on, as far as they are known.

    Each also comes as `_pressure` and `_friction`. A total needs both parts, so that a force
    without its friction cannot pass for the whole.
    """
    axes = range(centres.shape[-1])
    stresses = {}
    if WALL_PRESSURE in fields:
        pressure = fields[WALL_PRESSURE] - reference.pressure
        stresses["pressure"] = [-pressure * normals[..., axis] for axis in axes]
    if all(SHEAR[axis] in fields for axis in axes):
        stresses["friction"] = [fields[SHEAR[axis]] for axis in axes]
    arms = [centres[..., axis] - reference.centre[axis] for axis in axes]
    parts = {
        part: _loads([own * areas for own in stress], arms, reference)
        for part, stress in stresses.items()
    }
    loads = {f"{name}_{part}": value for part in parts for name, value in parts[part].items()}
    if len(parts) < 2:
        return loads
    return {name: own + parts["friction"][name] for name, own in parts["pressure"].items()} | loads


def _loads(forces: list[ArrayT], arms: list[ArrayT], reference: Reference) -> dict[str, ArrayT]:
    force = {axis: own.sum(-1) for axis, own in enumerate(forces)}
    moment = {}
    for axis in (0, 1, 2) if len(forces) == 3 else (2,):
        first, second = (axis + 1) % 3, (axis + 2) % 3
        moment[axis] = (arms[first] * forces[second] - arms[second] * forces[first]).sum(-1)
    loads: dict[str, Any] = {f"force_{'xyz'[axis]}": own for axis, own in force.items()}
    loads |= {f"moment_{'xyz'[axis]}": own for axis, own in moment.items()}
    if reference.dynamic_pressure and reference.area:
        unit = reference.dynamic_pressure * reference.area
        loads["Cd"] = _along(force, reference.drag_direction) / unit
        loads["Cl"] = _along(force, reference.lift_direction) / unit
        if reference.length:
            loads["Cm"] = _along(moment, reference.pitch_axis) / (unit * reference.length)
    return loads


def _along(components: Mapping[int, Any], direction: Vector) -> Any:
    return sum(own * direction[axis] for axis, own in components.items())
