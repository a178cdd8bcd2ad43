"""A case with the caller's own tensors in it, so that gradients reach them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.loads import Reference
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.settings import parse_settings
from hpc_train.importers.sources import reading
from hpc_train.problems.mesh.predict.arrays import FACE_ARRAYS, checked_array, wall_of_arrays
from hpc_train.problems.mesh.predict.case_values import CaseValues
from hpc_train.problems.mesh.predict.inputs import check_case
from hpc_train.problems.mesh.predict.training_range import TrainingRange
from hpc_train.problems.mesh.sizes import sizes_of
from hpc_train.problems.mesh.tensor_shot import TensorShot
from hpc_train.problems.mesh.tensor_wall import Cuts, TensorWall
from hpc_train.util.errors import InputError


def with_tensors(shot: MeshShot, given: Mapping[str, Any], training: TrainingRange) -> TensorShot:
    """`shot` has been made from the arguments `given` to a surrogate, and has passed its checks."""
    plain = TensorShot.of(shot, training.layout)
    own = _tensors_among(given)
    wall = plain.wall
    if "faces" in own and len(shot.wall):
        wall = replace(TensorWall.of_corners(own["faces"]), in_forces=wall.in_forces)
    elif own.keys() & FACE_ARRAYS:
        known = zip(FACE_ARRAYS, (wall.centres, wall.normals, wall.areas), strict=True)
        centres, normals, areas = (own.get(name, values) for name, values in known)
        normals = normals / normals.norm(dim=1, keepdim=True)
        wall = TensorWall(centres, normals, areas, wall.in_forces)
    stated = _stated(training.import_options.get("reference")) | dict(given.get("reference", {}))
    return TensorShot(
        own.get("points", plain.points),
        wall,
        {name: own.get(name, values) for name, values in plain.inputs.items()},
        _following(shot.reference, stated, plain.inputs | _numbers_among(given) | own),
    )


def shot_of_shape(
    faces: Tensor,
    values: Mapping[str, float | Tensor],
    reference: str | None,
    like: Tensor | None,
    training: TrainingRange,
) -> TensorShot:
    """For `Predictor.loads_of_shape`. The wall is turned and split as `predict` does it."""
    dim, lengths = training.layout.dim, training.encoding.lengths
    if like is not None and like.shape != faces.shape:
        raise InputError(f"like has the shape {tuple(like.shape)}, and faces another.")
    shot = MeshShot(np.zeros((0, dim)), wall_of_arrays({"faces": faces}, dim))
    case = MeshCase("", shot, list(range(dim)))
    numbers = {name: float(checked_array(name, own)) for name, own in values.items()}
    with reading(Path("The shape")):
        CaseValues(training, numbers, reference=reference).complete(case)
    check_case(case, training, "The shape")
    corners = [own.cpu().double() for own in (faces, (faces if like is None else like).detach())]
    if sizes_of(shot)["volume"] * training.fluid_side < 0:
        corners = [own.flip(1) for own in corners]
    wall, start = map(TensorWall.of_corners, corners)
    longest = lengths.longest_bare_edge(float(start.areas.sum()))
    if cuts := Cuts.of(start.elements(), longest):
        wall, start = (TensorWall.of_corners(cuts.pieces(own.elements())) for own in (wall, start))
    given = {**values, "reference": _stated(reference)}
    return replace(
        with_tensors(shot, given, training), wall=wall, like=None if like is None else start
    )


def _tensors_among(given: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: own.cpu().double() for name, own in given.items() if isinstance(own, Tensor)}


def _numbers_among(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: own for name, own in given.items() if np.isscalar(own)}


def _stated(text: str | None) -> dict[str, Any]:
    return dict(parse_settings({"reference": text}).reference) if text else {}


def _following(
    reference: Reference, stated: Mapping[str, Any], known: Mapping[str, Any]
) -> Reference:
    """A value that is stated as a tensor, or by an input as in speed=U, passes gradients on."""
    changes: dict[str, Any] = {}
    for name, own in stated.items():
        terms = [own.cpu()] if isinstance(own, Tensor) else map(str.strip, str(own).split("/"))
        values = [known.get(term, term) if isinstance(term, str) else term for term in terms]
        if not any(isinstance(value, Tensor) and value.requires_grad for value in values):
            continue
        if any(isinstance(value, str) and value.isidentifier() for value in values):
            continue  # Without a value for each term, it was not used.
        first, *others = (float(value) if isinstance(value, str) else value for value in values)
        value = first / math.prod(others)
        if name == "angle":
            cos, sin = torch.cos(angle := torch.deg2rad(value)), torch.sin(angle)
            changes |= {"drag_direction": (cos, sin, 0.0), "lift_direction": (-sin, cos, 0.0)}
        elif getattr(reference, name, None) is not None:
            changes[name] = value
    return replace(reference, **changes)
