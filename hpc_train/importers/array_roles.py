"""Which of a sample's named arrays are its walls, its inputs and its targets."""

import numpy as np

from hpc_train.datasets.layout import SDF
from hpc_train.datasets.shot_file import MASK_NAMES
from hpc_train.datasets.walls import is_mask, sharpened
from hpc_train.geometry.grids import Array, Fields
from hpc_train.importers import conventions
from hpc_train.importers.frames import FramePlan, ImportedTrajectory
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import ImportedShot, SourceError
from hpc_train.util.errors import suggest


def as_trajectory(
    arrays: Fields, timed: list[str], plan: FramePlan, coordinates: Fields, settings: Settings
) -> ImportedShot:
    """The fields with a time axis are the targets, and by default all others are inputs."""
    last = {
        name: np.asarray(v[plan.stored[-1]]) if name in timed else v for name, v in arrays.items()
    }
    fields = conventions.with_usual_names(last)
    series = {new: arrays[old] for old, new in zip(arrays, fields, strict=True) if old in timed}
    masks = [name for name in fields if name.lower() in MASK_NAMES and fields[name].ndim]
    if settings.inputs is None:
        inputs = [name for name in fields if name not in (*series, *masks, SDF)]
        inputs = [SDF, *inputs] if masks or SDF in fields else inputs
    else:
        inputs = [] if settings.inputs == ("none",) else _chosen_inputs(fields, settings, masks)
    for name in series.keys() & {SDF, *masks, *inputs}:
        if not all(np.array_equal(v, fields[name], equal_nan=True) for v in series.pop(name)):
            raise SourceError(
                f"{name} changes in time, which walls and inputs must not. To predict it, "
                "--rename a mask or a distance, or leave it out of --inputs."
            )
    if not (targets := [name for name in series if fields[name].ndim]):
        raise SourceError("no field with a time axis is left to be a target.")
    sample = ImportedShot(fields, inputs, targets, dict(coordinates))
    _add_distance(sample, masks, settings)
    return ImportedTrajectory.like(sample, plan, lambda k: {n: v[k] for n, v in series.items()})


def as_shot(fields: dict[str, Array], coordinates: Fields, settings: Settings) -> ImportedShot:
    sample = ImportedShot(fields, [], [], dict(coordinates))
    masks = [name for name in fields if name.lower() in MASK_NAMES and fields[name].ndim]
    given = _chosen_inputs(fields, settings, masks)
    sample.targets = [n for n in fields if fields[n].ndim and n not in (*given, *masks, SDF)]
    if not sample.targets and settings.with_fields:
        raise SourceError("no field is left to be a target. Name fewer --inputs.")
    _add_distance(sample, masks, settings)
    sample.inputs = [SDF, *given] if settings.inputs is None and SDF in fields else given
    if not sample.inputs:
        raise SourceError(
            f"none of {', '.join(fields)} is an SDF, a mask or a parameter. Say which a model is "
            "given with --inputs."
        )
    return sample


def _chosen_inputs(fields: dict[str, Array], settings: Settings, masks: list[str]) -> list[str]:
    if settings.inputs is None:
        return [name for name, values in fields.items() if not values.ndim]
    known = [*fields, SDF] if masks else list(fields)
    chosen = [name if name in known else conventions.usual_name(name) for name in settings.inputs]
    for name in chosen:
        if name not in known:
            raise SourceError(
                f"--inputs names {name}, but it has {', '.join(fields)}.{suggest(name, known)}"
            )
    return list(dict.fromkeys(chosen))


def _add_distance(sample: ImportedShot, masks: list[str], settings: Settings) -> None:
    if SDF in sample.fields or masks:
        name = SDF if SDF in sample.fields else masks[0]
        sample.fields[SDF] = _distance(name, sample, settings.fluid_side)
    elif settings.fluid_side:
        raise SourceError(conventions.NO_WALLS)


def _distance(name: str, sample: ImportedShot, side: int) -> Array:
    """The SDF, from the distance or the mask of this name."""
    if not sample.fields[name].ndim:
        raise SourceError("SDF is a single number, and must be a field.")
    values = sharpened(sample.fields[name].astype(float))
    targets = {target: sample.fields[target].astype(float) for target in sample.targets}
    if name == SDF and not is_mask(values):
        return conventions.orient_distance(values, targets, sample.notes, side)
    is_fraction = values.min() == 0 and values.max() == 1
    if not is_fraction and (np.unique(values).size > 2 or not np.isfinite(values).all()):
        raise SourceError(f"{name} must hold 0 and one other value. --rename it if it is no mask.")
    solid = conventions.solid_of_mask(name, values, targets, side)
    return conventions.distance_of_mask(solid, sample.coordinates)
