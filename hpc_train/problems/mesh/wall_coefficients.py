"""The pressure and friction coefficients on a wall."""

from collections.abc import Mapping
from typing import Any

from hpc_train.geometry.loads import SHEAR, WALL_PRESSURE, ArrayT, Reference


def wall_coefficients(
    values: Mapping[str, ArrayT], reference: Reference, dim: int
) -> dict[str, ArrayT]:
    """`Cp`, and `Cf` with its components, as far as the wall values and the reference give them."""
    found: dict[str, Any] = {}
    if not (unit := reference.dynamic_pressure):
        return found
    if WALL_PRESSURE in values:
        found["Cp"] = (values[WALL_PRESSURE] - reference.pressure) / unit
    if all(name in values for name in SHEAR[:dim]):
        parts = {f"Cf_{name[-1]}": values[name] / unit for name in SHEAR[:dim]}
        found |= {"Cf": sum(part**2 for part in parts.values()) ** 0.5, **parts}
    return found
