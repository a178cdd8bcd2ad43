"""A run on meshes as one graph of tensors, from the corners of the wall's faces to the forces."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import asdict, replace

import numpy as np
import torch
from scipy.spatial import ConvexHull
from torch import nn

from hpc_train.datasets.loader import Batch
from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import integrate_loads
from hpc_train.problems.mesh.encoding import with_fields
from hpc_train.problems.mesh.features import local_features
from hpc_train.problems.mesh.model import MeshModel, Outputs
from hpc_train.problems.mesh.predict.arrays import shot_of_arrays
from hpc_train.problems.mesh.predict.training_range import TrainingRange
from hpc_train.problems.mesh.prediction import physical_tensors
from hpc_train.problems.mesh.surface import Surface
from hpc_train.problems.mesh.tensor_wall import faces_of
from hpc_train.problems.mesh.wall_coefficients import wall_coefficients
from hpc_train.problems.predictor import ExportPlan


class WholeCase(nn.Module):
    """One case at once, with any number of points and faces. All tensors are float64.

    `faces` are segments or triangles on (face, corner, axis), anticlockwise round a body in 2-D and
    as seen from the fluid in 3-D. `input_axes` and `target_axes` name each tensor's free axis.
    """

    def __init__(self, model: MeshModel, training: TrainingRange) -> None:
        super().__init__()
        self.model, self._reference = model, training.reference
        self._layout = layout = training.layout
        self.input_axes = input_axes(training)
        self.inputs = tuple(self.input_axes)
        targets = layout.targets
        self.target_axes = dict.fromkeys(targets.points, "point")
        self.target_axes |= dict.fromkeys(targets.faces, "face") | dict.fromkeys(
            targets.scalars, ""
        )
        one, vector = np.ones(1), np.ones((1, layout.dim))
        on_wall = dict.fromkeys(targets.faces, one)
        self.target_axes |= dict.fromkeys(
            wall_coefficients(on_wall, self._reference, layout.dim), "face"
        )
        self.target_axes |= dict.fromkeys(
            integrate_loads(vector, vector, one, on_wall, self._reference), ""
        )

    def forward(self, batch: Batch) -> Batch:
        layout, encoding = self._layout, self.model.encoding
        lengths, surface = encoding.lengths, None
        on_points = on_faces = torch.zeros(0, len(encoding.feature_means))
        if layout.has_wall:
            corners = lengths.scaled(batch["faces"])
            centres, normals, areas = faces_of(corners)
            surface = Surface.of_faces(
                centres, normals, areas, corners if layout.dim == 3 else None
            )
        if layout.has_points:
            local = local_features(lengths.scaled(batch["points"]), surface, lengths)
            on_points = with_fields(local, layout, {n: batch[n] for n in layout.inputs.points})
        if layout.targets.faces:
            local = local_features(centres, surface, lengths, normals)
            on_faces = with_fields(local, layout, {n: batch[n] for n in layout.inputs.faces})
        code = encoding.code_of_tensors([batch[name] for name in layout.inputs.scalars], surface)
        found = self.model(on_points[None], on_faces[None], code[None])
        values = physical_tensors(Outputs(*(own[0] for own in found)), encoding)
        if not layout.targets.faces:
            return values
        centres, normals, areas = faces_of(batch["faces"])
        areas = areas * batch["in_forces"] if "in_forces" in batch else areas
        values |= wall_coefficients(values, self._reference, layout.dim)
        return integrate_loads(centres, normals, areas, values, self._reference) | values


def input_axes(training: TrainingRange) -> dict[str, str]:
    """The free axis of each input, or "" for one number."""
    layout = training.layout
    on_points = ["points", *layout.inputs.points] if layout.has_points else []
    on_faces = ["faces", *layout.inputs.faces] if layout.has_wall else []
    on_faces += [] if training.counts_all_faces else ["in_forces"]
    axes = dict.fromkeys(on_points, "point") | dict.fromkeys(on_faces, "face")
    return axes | dict.fromkeys(layout.inputs.scalars, "")


def export_plan(
    training: TrainingRange,
    members: Sequence[MeshModel],
    predict: Callable[[MeshShot, Sequence[MeshModel]], dict[str, Array]],
) -> ExportPlan:
    layout, lengths = training.layout, training.encoding.lengths
    unsplit = [copy(model) for model in members]  # The file takes the faces as they are.
    for model in unsplit:
        own = model.encoding
        model.encoding = replace(own, lengths=replace(own.lengths, longest_edge=np.inf))
    whole = WholeCase(members[0], training)

    def expected(batch: Batch) -> Batch:
        shot = shot_of_arrays(batch, training)
        shot.parameters = {name: float(batch[name]) for name in layout.inputs.scalars}
        shot.reference = training.reference
        return {name: torch.tensor(own) for name, own in predict(shot, unsplit).items()}

    found = expected(_example(training, 2))
    spreads = {name: float(found[name].abs().max()) for name in whole.target_axes}
    scaling = training.encoding.targets
    for name, offset, scale in zip(
        layout.targets.all, scaling.offsets, scaling.scales, strict=True
    ):
        spreads[name] = max(scale, float((found[name] - offset).abs().max()))
    # A load whose parts cancel, such as a lift near 0, is as exact as the largest of its kind.
    for start in ("force", "moment", ("Cd", "Cl", "Cm"), "Cf"):
        alike = [
            name for name in spreads if name.startswith(start) and name not in layout.targets.all
        ]
        least = spreads.get("force_x_pressure", 0) * lengths.unit if start == "moment" else 0
        spreads |= dict.fromkeys(alike, max([least, *(spreads[name] for name in alike)]))
    metadata = {
        "dim": layout.dim,
        "reference": asdict(training.reference),
        "longest_edge": lengths.longest_edge * lengths.unit,
        "input_ranges": {name: training.parameters[name] for name in layout.inputs.scalars},
    }
    return ExportPlan(
        lambda count: _example(training, count),
        spreads,
        metadata,
        free_axes=whole.input_axes | whole.target_axes,
        expected=expected,
    )


def _example(training: TrainingRange, number: int) -> Batch:
    """An ellipse or an ellipsoid in the box of the training walls, with points round it.

    Each `number` gives other counts and other values.
    """
    random, layout, dim = np.random.default_rng(number), training.layout, training.layout.dim
    middle, sides = map(np.array, training.usual_box())
    radii = np.maximum(sides, 0.1 * sides.max()) / 2

    def directions(count: int) -> Array:
        drawn = random.normal(size=(count, dim))
        return np.asarray(drawn / np.linalg.norm(drawn, axis=1, keepdims=True))

    outside = layout.has_wall and training.fluid_side >= 0
    nearest, farthest = (1.05, 3.0) if outside else (0.3, 0.8)
    reach = random.uniform(nearest, farthest, (37 * number, 1))
    values = {"points": middle + radii * reach * directions(len(reach))}
    hull = ConvexHull(_even_directions(60 + 11 * number, dim))
    corners = hull.points[hull.simplices]
    is_turned = (np.linalg.det(corners) < 0) != (training.fluid_side < 0)
    values["faces"] = middle + radii * np.where(is_turned[:, None, None], corners[:, ::-1], corners)
    values["in_forces"] = 1.0 * (random.random(len(corners)) < 0.7)
    encoding, fields = training.encoding, (*layout.inputs.points, *layout.inputs.faces)
    for place, name in enumerate(fields, -len(fields)):  # They are the last features.
        count = len(reach) if name in layout.inputs.points else len(corners)
        usual = (encoding.feature_means[place], encoding.feature_deviations[place])
        values[name] = random.normal(*usual, count)
    for name in layout.inputs.scalars:
        values[name] = np.array(random.uniform(*training.parameters[name]))
    return {name: torch.from_numpy(values[name]) for name in input_axes(training)}


def _even_directions(count: int, dim: int) -> Array:
    """Unit vectors round the circle, or on a spiral over the sphere."""
    share = (np.arange(count) + 0.5) / count
    height = 1 - 2 * share if dim == 3 else 0 * share
    ring = np.sqrt(1 - height**2) * np.exp(2j * np.pi * share * (0.618 * count if dim == 3 else 1))
    return np.stack([ring.real, ring.imag, height], 1)[:, :dim]
