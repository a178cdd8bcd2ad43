"""Measuring a mesh run's error on its solved cases, to calibrate its error estimate."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.shot_file import Shot
from hpc_train.geometry.loads import integrate_loads
from hpc_train.problems.mesh.cases import face_truth, point_truth
from hpc_train.problems.mesh.encoding import TensorFeatures
from hpc_train.problems.mesh.mesh_set import MeshSet
from hpc_train.problems.mesh.model import MeshModel, Outputs
from hpc_train.problems.mesh.prediction import physical_tensors
from hpc_train.problems.mesh.samples import SCORED_ROWS, constants_of, weights_of
from hpc_train.problems.mesh.task import MeshTask
from hpc_train.problems.mesh.tensor_shot import TensorShot
from hpc_train.problems.mesh.tensor_wall import TensorWall, as_tensor
from hpc_train.problems.mesh.traits import miss_scales, some_rows, traits_of
from hpc_train.problems.trust.traits import SolvedCase, evenly
from hpc_train.runfiles.names import HEADLINE

_MOST_TRAINED, _MOST_HELD_OUT = 256, 64
_TRAINED_POINTS = 512  # A training case's error counts only in an average over many.


def calibration_cases(
    data: MeshSet, task: MeshTask, trained: Collection[str]
) -> list[Callable[[], SolvedCase]]:
    """`trained` are the checksums of the shots that the weights have seen."""
    seen = {shot for shot in data.shots if data.summaries[shot].checksum in trained}
    training = [shot for shot in data.splits.get("train", ()) if shot in seen]
    held_out = [shot for shot in data.splits.get("validation", ()) if shot not in seen]
    shots = [*evenly(training, _MOST_TRAINED), *evenly(held_out, _MOST_HELD_OUT)]
    return [partial(solved_case, data, task, shot, shot not in seen) for shot in shots]


def solved_case(data: MeshSet, task: MeshTask, source: Shot, held_out: bool) -> SolvedCase:
    model, shot, summary = task.model, data.read(source), data.summaries[source]
    encoding, device = model.encoding, model.means.device
    tensors = TensorShot.of(shot, encoding.layout)
    features = TensorFeatures(tensors, encoding.layout, encoding.lengths)
    points = some_rows(summary.points, SCORED_ROWS if held_out else _TRAINED_POINTS)
    faces, none = some_rows(summary.faces), torch.zeros(0, len(model.means))
    found = model.whole(
        (features.of_points(points) if len(points) else none).to(device),
        (features.of_faces(faces) if len(faces) else none).to(device),
        torch.from_numpy(encoding.code(summary.parameters, features.surface)).to(device),
    )
    at_points = {name: shot.point_fields[name][points] for name in encoding.layout.targets.points}
    truth = constants_of(summary, encoding) | {
        "points": point_truth(at_points, len(points), encoding),
        "faces": face_truth(shot, faces, encoding, summary),
        "point_weights": weights_of(len(points), len(points)),
        "face_weights": weights_of(len(faces), len(faces)),
    }
    batch = {name: torch.from_numpy(own)[None].to(device) for name, own in truth.items()}
    error = task.compare(Outputs(*(own[None] for own in found)), batch).metrics[HEADLINE].item()
    predicted = physical_tensors(Outputs(*(own.cpu() for own in found)), encoding)
    misses = _misses(model, shot, tensors, predicted)
    return SolvedCase(source.name, held_out, traits_of(model, tensors), error, misses)


def _misses(
    model: MeshModel, shot: MeshShot, tensors: TensorShot, predicted: dict[str, Tensor]
) -> dict[str, float]:
    """Of a huge wall, `predicted` has some faces alone. The misses are relative, so they hold."""
    targets, whole = model.encoding.layout.targets, tensors.wall
    rows = some_rows(len(whole.areas))
    wall = TensorWall(whole.centres[rows], whole.normals[rows], whole.force_areas[rows])
    truth = {name: as_tensor(shot.face_fields[name][rows]) for name in targets.faces}
    truth |= {name: as_tensor(shot.scalars[name]) for name in targets.scalars}
    truth, predicted = (
        integrate_loads(wall.centres, wall.normals, wall.areas, own, shot.reference) | own
        for own in (truth, predicted)
    )
    scales = miss_scales(model.encoding, replace(tensors, wall=wall), predicted)
    return {name: float((predicted[name] - truth[name]) / own) for name, own in scales.items()}
