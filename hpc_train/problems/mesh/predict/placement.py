"""For `Predictor.placement`: where `predict` puts a shape file, and the values that it uses."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from hpc_train.datasets.geometry_files import OUTLINES, is_airfoil_file
from hpc_train.geometry.canvas import Pose
from hpc_train.geometry.outline_files import read_polygons, read_section
from hpc_train.importers.sources import reading
from hpc_train.problems.conditions.angles import ShapeKind
from hpc_train.problems.mesh.predict.bare_walls import outline_case
from hpc_train.problems.mesh.predict.case_values import CaseValues
from hpc_train.problems.mesh.predict.training_range import TrainingRange
from hpc_train.problems.predictor import Placement
from hpc_train.util.errors import InputError


def placement_of(
    source: Path,
    pose: Pose,
    values: Mapping[str, float],
    reference: str | None,
    training: TrainingRange,
) -> Placement:
    """Only an outline is ever moved."""
    dim, kind = training.layout.dim, _kind_of(source)
    given = CaseValues(training, values, reference=reference)
    attitude, given = given.attitude(source.stem, pose.angle, kind, {})
    pose, warnings = replace(pose, angle=attitude.turn), list(attitude.warnings)
    shape_inputs = tuple(own.name for own in training.conditions.angles.of_shape)
    known = ({**training.constants, **given.values}, reference, warnings, shape_inputs)
    found = Placement(np.eye(dim), np.zeros(dim), *known, training.conditions.varied())
    if kind == "fixed":
        if flags := pose.given():
            raise InputError(f"--{next(iter(flags))} places an outline, and {source} is none.")
        return found
    with reading(source):
        case = outline_case(source.stem, source, pose, training)
        if found.values.keys() >= set(training.layout.inputs.scalars):
            given.complete(case)
        content = source.read_bytes()
    rings = [read_section(content)] if kind == "airfoil" else read_polygons(content)
    # The faces are in the file's order, so their centres show how it was moved.
    centres = np.concatenate([(ring + np.roll(ring, -1, axis=0)) / 2 for ring in rings])
    fit = np.linalg.lstsq(np.insert(centres, 2, 1, axis=1), case.shot.wall.centres, rcond=None)[0]
    warnings += case.warnings.values()
    return replace(found, matrix=fit[:2].T, offset=fit[2], warnings=warnings)


def _kind_of(source: Path) -> ShapeKind:
    if source.suffix.lower() not in OUTLINES:
        return "fixed"
    with reading(source):
        return "airfoil" if is_airfoil_file(source) else "polygon"
