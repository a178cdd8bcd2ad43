"""Converting names, distances, masks and time steps to this package's conventions."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hpc_train.datasets import walls
from hpc_train.datasets.layout import SDF
from hpc_train.geometry.grids import Array, periodic_axes, signed_distance
from hpc_train.importers.frames import FramePlan, ImportedTrajectory
from hpc_train.importers.sources import ImportedShot, SourceError
from hpc_train.util.errors import suggest

VELOCITY = ("u", "v", "w")
_COMPONENT = re.compile(r"(?:u|v|vel|velocity)_?([xyz])|([xyz])[-_]?velocity")
REVERSED = "The distance is negative where the flow is, so its sign is reversed."
NO_WALLS = "--fluid_side has no effect: it has no SDF or mask. Leave it out."
_USUAL = {"sdf": SDF, "pressure": "p", "p": "p", "u": "u", "v": "v", "w": "w"}
_USUAL |= {f"sv_{name}": name for name in "uvwp"}  # Fluent's names.


def usual_name(name: str) -> str:
    lower = name.lower()
    if component := _COMPONENT.fullmatch(lower):
        return VELOCITY["xyz".index(component[1] or component[2])]
    return _USUAL.get(lower, name)


def safe_name(name: str) -> str:
    """A name that both NetCDF and a comma-separated option accept."""
    return re.sub(r"[^\w.+-]+", "_", name).strip("_.+-") or "field"


def with_usual_names(fields: Mapping[str, Array]) -> dict[str, Array]:
    """A parameter keeps its name, and so does a field whose usual name is taken."""
    names: dict[str, str] = {}
    # Components go first: beside U_y, a V is a volume or a potential.
    for name in sorted(fields, key=lambda name: not _COMPONENT.fullmatch(name.lower())):
        usual = usual_name(safe_name(name))
        taken = usual in fields or usual in names.values()
        new = safe_name(name) if taken or not fields[name].ndim else usual
        if new in names.values():
            raise SourceError(f"two of its fields would be named {new}. Rename {name}.")
        names[name] = new
    return {names[name]: values for name, values in fields.items()}


def renamed(names: list[str], rename: Mapping[str, str]) -> dict[str, str]:
    """The new name of each of `names`."""
    for old in rename:
        if old not in names:
            raise SourceError(
                f"--rename names {old}, but its arrays are {', '.join(names)}.{suggest(old, names)}"
            )
    new = [rename.get(name, name) for name in names]
    if twice := [name for name in new if new.count(name) > 1]:
        raise SourceError(f"--rename leaves two arrays named {twice[0]}. Rename the other too.")
    return dict(zip(names, new, strict=True))


def orient_distance(sdf: Array, fields: Mapping[str, Array], notes: list[str], side: int) -> Array:
    """The distance, positive in the fluid. `side` is its stored sign there, or 0 if not given.

    Only a velocity among `fields` that leaves no doubt overrules the documented sign.
    """
    velocity = {name: fields[name] for name in VELOCITY if name in fields}
    if side or not (walls.is_clipped(sdf) or walls.side_with_flow(sdf > 0, velocity) < 0):
        return -sdf if side < 0 else sdf
    if not (walls.is_clipped(sdf) or walls.is_at_rest(sdf > 0, velocity)):
        raise SourceError(
            "the fluid should be where the distance is positive, but it is nearly at rest there. "
            "Say which sign the distance has in the fluid with --fluid_side positive or negative."
        )
    notes.append(REVERSED)
    return -sdf


def solid_of_mask(name: str, mask: Array, flow: Mapping[str, Array], side: int = 0) -> Array:
    """A mask's solid cells. `side` is +1 if its higher value is fluid, or 0 if not given."""
    higher = walls.marked(walls.sharpened(mask.astype(float)))
    stated = walls.side_by_name(name, mask)
    if not side and stated and walls.side_with_flow(higher, walls.velocity_of(flow)) == -stated:
        raise SourceError(
            f"by its name, {name} is {'higher' if stated > 0 else 'lower'} in the fluid, but the "
            "velocity is nearly 0 there. Pass --fluid_side positive if the higher value is fluid, "
            "or negative if the lower one is."
        )
    side = side or stated
    if not side and np.unique(np.nan_to_num(mask)).size > 2 and higher.all():
        raise SourceError(
            f"{name} holds several labels, and none is 0. Mark the solids with 1 in an array named "
            f"solid, or pass --rename {name}=label if it is no mask."
        )
    if not side and (higher.all() or not higher.any()):
        return np.zeros(higher.shape, bool)
    if not (side := side or walls.side_with_flow(higher, flow)):
        raise SourceError(
            f"the flow does not show which side of {name} is solid. Say what it marks with "
            f"--rename {name}=solid or --rename {name}=fluid."
        )
    return np.asarray(higher != (side > 0))


def distance_of_mask(
    solid: Array, coordinates: Mapping[str, Array], periodic: Sequence[str] = ()
) -> Array:
    axes = "zyx"[-solid.ndim :]
    spacing = [
        float(np.ptp(coordinates[axis])) / (cells - 1) or 1.0 if axis in coordinates else 1.0
        for axis, cells in zip(axes, solid.shape, strict=True)
    ]
    return signed_distance(solid, spacing, periodic_axes(periodic, solid.ndim))


def cell_centres(low: float, high: float, cells: int) -> Array:
    return low + (np.arange(cells) + 0.5) * (high - low) / cells


def through_time(
    constants: dict[str, Array],
    state: Callable[[int], dict[str, Array]],
    plan: FramePlan,
    **more: Any,
) -> ImportedTrajectory:
    """The fields of `state` as targets. Its numbers may be results, so they are only stored."""

    def read(step: int) -> dict[str, Array]:
        return with_usual_names(state(step))

    inputs = with_usual_names(constants)
    targets = [name for name, values in read(plan.parts[0][0][0]).items() if values.ndim]
    return ImportedTrajectory(inputs, list(inputs), targets, plan=plan, read=read, **more)


def from_the_start(
    constants: dict[str, Array], state: Callable[[int], dict[str, Array]], step: int, **more: Any
) -> ImportedShot:
    """The state at `step` as targets. Runs differ by how they start, so that is an input."""
    targets = with_usual_names(state(step))
    inputs = with_usual_names(constants)
    if step:
        start = with_usual_names(state(0))
        inputs |= {f"{name}_initial": values for name, values in start.items()}
    if both := inputs.keys() & targets.keys():
        raise SourceError(f"{min(both)} names both a constant and a changing field. Rename one.")
    return ImportedShot.of(inputs, targets, **more)
