"""Recognising the velocity components and the pressure by their names."""

from collections.abc import Sequence

from hpc_train.geometry.grids import axis_names
from hpc_train.util.quantities import component_axis


def velocity_columns(targets: Sequence[str], dim: int) -> list[int] | None:
    """Where the components are among the targets, in the order of the grid's axes."""
    axes = [component_axis(name) for name in targets]
    wanted = axis_names(dim)
    return [axes.index(axis) for axis in wanted] if set(wanted) <= set(axes) else None


def column_of(names: Sequence[str], *spellings: str) -> int | None:
    return next((n for n, name in enumerate(names) if name.lower() in spellings), None)


def pressure_column(targets: Sequence[str]) -> int | None:
    return column_of(targets, "p", "pressure")
