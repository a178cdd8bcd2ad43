"""Augmentation by reflection on a grid: its options, and the fields that change sign."""

from typing import Annotated, Literal

from hpc_train.config.groups import OptionGroup, option
from hpc_train.config.values import MayBeOff, Names
from hpc_train.datasets.layout import Layout
from hpc_train.geometry.grids import axis_names
from hpc_train.util.errors import InputError, suggest
from hpc_train.util.quantities import component_axis

SCALARS = {"sdf", "p", "pressure", "rho", "density", "t", "temperature", "re", "reynolds", "nu"}


class MirrorOptions(OptionGroup):
    title = "Mirroring on grids"

    mirror: Annotated[Literal["x", "y", "z", "none"], MayBeOff] | None = option(
        None, "Augment by reversing this axis. It is off unless the data set says so."
    )
    mirror_negate: Names | None = option(
        None, "Fields that change sign in the mirror, or none. Usual names are recognised."
    )


def negated_fields(axis: str, layout: Layout, named: tuple[str, ...] | None) -> tuple[str, ...]:
    """The fields that change sign when `axis` is reversed.

    A wrong guess would teach false flows, so an unfamiliar name is refused.
    """
    if axis not in axis_names(layout.dim):
        raise InputError(f"mirror {axis}: the data have {layout.dim} dimensions and no such axis.")
    fields = (*layout.given, *layout.targets)
    if named == ("none",):
        return ()
    for name in named or ():
        if name not in fields:
            raise InputError(f"mirror_negate: {name} is no input or target.{suggest(name, fields)}")
    if named is not None:
        return named
    fields = (*layout.given, *layout.fields)
    for name in fields:
        if not component_axis(name) and name.lower() not in SCALARS:
            raise InputError(
                f"mirror {axis}: it is not known whether the field {name} changes sign. "
                "List those that do with --mirror_negate, or pass --mirror_negate none."
            )
    return tuple(name for name in fields if component_axis(name) == axis)
