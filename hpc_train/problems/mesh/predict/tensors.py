"""A case with the caller's own tensors in it, so that gradients reach them."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.loads import Reference
from hpc_train.geometry.wall import Wall
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.sources import reading
from hpc_train.problems.mesh.predict.arrays import (
    FACE_ARRAYS,
    GEOMETRY,
    checked_array,
    wall_of_arrays,
)
from hpc_train.problems.mesh.predict.case_values import CaseValues
from hpc_train.problems.mesh.predict.inputs import check_case
from hpc_train.problems.mesh.predict.training_range import TrainingRange
from hpc_train.problems.mesh.sizes import sizes_of
from hpc_train.problems.mesh.tensor_shot import TensorShot
from hpc_train.problems.mesh.tensor_wall import Cuts, TensorWall
from hpc_train.util.errors import InputError

_STEP = 1e-6  # Of a parameter, for the slopes of the reference values.


def with_tensors(shot: MeshShot, given: Mapping[str, Any], training: TrainingRange) -> TensorShot:
    """`shot` has been made from the arguments `given` to a surrogate, and has passed its checks."""
    layout, own = training.layout, _tensors_among(given)
    plain = TensorShot.of(shot, layout)
    wall = plain.wall
    if "faces" in own and len(shot.wall):
        wall = replace(TensorWall.of_corners(own["faces"]), in_forces=wall.in_forces)
    elif own.keys() & FACE_ARRAYS:
        known = zip(FACE_ARRAYS, (wall.centres, wall.normals, wall.areas), strict=True)
        centres, normals, areas = (own.get(name, values) for name, values in known)
        normals = normals / normals.norm(dim=1, keepdim=True)
        wall = TensorWall(centres, normals, areas, wall.in_forces)
    inputs = {name: own.get(name, values) for name, values in plain.inputs.items()}
    arrays = ("case", "reference", *GEOMETRY, *layout.inputs.points, *layout.inputs.faces)
    values = {name: value for name, value in given.items() if name not in arrays}
    terms = []
    for name, value in given.get("reference", {}).items():
        if isinstance(value, Tensor):  # It becomes a parameter, as U is in speed=U.
            values[f"reference_{name}"], value = value, f"reference_{name}"
        terms.append(f"{name}={value}")
    reference = _following(shot, values, ",".join(terms), training)
    return TensorShot(own.get("points", plain.points), wall, inputs, reference)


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
    plain, own = TensorShot.of(shot, training.layout), _tensors_among(values)
    inputs = {name: own.get(name, value) for name, value in plain.inputs.items()}
    following = _following(shot, values, reference, training)
    return TensorShot(plain.points, wall, inputs, following, None if like is None else start)


def _tensors_among(given: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: own.cpu().double() for name, own in given.items() if isinstance(own, Tensor)}


def _following(
    shot: MeshShot, values: Mapping[str, Any], text: str | None, training: TrainingRange
) -> Reference:
    """The shot's reference values, with their gradients by the tensors among `values`.

    A speed or a direction may follow from an input in several ways, which `CaseValues` knows. They
    are all smooth, so differences give their slopes.
    """
    numbers = {name: float(checked_array(name, own)) for name, own in values.items()}

    def at(name: str, step: float) -> dict[str, Any]:
        empty = MeshShot(shot.points[:0], Wall.empty(shot.dim), reference=shot.reference)
        empty.parameters = dict(shot.parameters)
        moved = CaseValues(training, numbers | {name: numbers[name] + step}, reference=text)
        moved.complete(MeshCase("", empty, list(range(shot.dim))))
        return asdict(empty.reference)

    found = asdict(shot.reference)
    for name, tensor in _tensors_among(values).items():
        if not tensor.requires_grad:
            continue
        step = _STEP * (abs(numbers[name]) or 1)
        above, below = at(name, step), at(name, -step)
        for key in (key for key in found if found[key] is not None and above[key] != below[key]):
            slope = torch.tensor(np.subtract(above[key], below[key]) / (2 * step))
            found[key] = torch.as_tensor(found[key], dtype=torch.float64) + slope * (
                tensor - tensor.detach()
            )
    return Reference(**found)
