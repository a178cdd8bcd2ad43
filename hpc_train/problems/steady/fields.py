"""Recognising the velocity components and the pressure by their names."""

import re
from collections.abc import Sequence

from hpc_train.geometry.grids import axis_names

_COMPONENT = re.compile(r"([uvw])(_?inf)?|(?:u|v|vel|velocity)_?([xyz])")
_AXIS_OF = {"u": "x", "v": "y", "w": "z"}


def component_axis(name: str) -> str | None:
    """The axis along which a velocity of this name points."""
    found = _COMPONENT.fullmatch(name.lower())
    return found and (found[3] or _AXIS_OF[found[1]])


def velocity_columns(targets: Sequence[str], dim: int) -> list[int] | None:
    """Where the components are among the targets, in the order of the grid's axes."""
    axes = [component_axis(name) for name in targets]
    wanted = axis_names(dim)
    return [axes.index(axis) for axis in wanted] if set(wanted) <= set(axes) else None


def column_of(names: Sequence[str], *spellings: str) -> int | None:
    return next((n for n, name in enumerate(names) if name.lower() in spellings), None)


def pressure_column(targets: Sequence[str]) -> int | None:
    return column_of(targets, "p", "pressure")
