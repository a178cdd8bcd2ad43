"""One pass over a split that scores every point and face, and writes this rank's predictions."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.distributed.console import progress
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.cases import face_truth, point_truth
from hpc_train.problems.mesh.encoding import Encoding
from hpc_train.problems.mesh.mesh_set import MeshSet
from hpc_train.problems.mesh.model import Outputs
from hpc_train.problems.mesh.prediction import in_physical_units, loads_of, predict_scaled
from hpc_train.problems.mesh.samples import constants_of, weights_of
from hpc_train.problems.mesh.summary import ShotSummary
from hpc_train.problems.mesh.task import MeshTask
from hpc_train.problems.setup import InferencePass
from hpc_train.runfiles.predictions import Schema, prediction_file
from hpc_train.training.meters import Meters

_KINDS = ("", "_hat")


def score_split(data: MeshSet, split: str, task: MeshTask, job: InferencePass) -> dict[str, float]:
    """The split's means over all ranks."""
    model, encoding, every = task.model.eval(), task.model.encoding, data.splits[split]
    shots = [every[index] for index in job.comm.share(len(every))]
    meters = Meters(job.objective.names, job.clock.device)
    scores = {name.replace("_{split}", ""): name for name in job.objective.names}
    loads = list(dict.fromkeys(name for shot in every for name in data.summaries[shot].loads))
    schema = _schema(encoding, [data.summaries[shot] for shot in shots], loads, list(scores))
    attributes = {**job.attributes, "data_dir": str(data.options.data_dir)}
    with (
        prediction_file(job.predictions, len(shots), schema, attributes) as file,
        progress(f"Predicting {split}") as show,
    ):
        for done, entry in enumerate(shots, 1):
            with job.clock.phase(f"data_wait_{split}"):
                shot, summary = data.read(entry), data.summaries[entry]
            with job.clock.phase(split):
                found = predict_scaled(model, shot)
                batch = Outputs(*(own[None].to(job.clock.device) for own in found))
                truth = _truth(shot, summary, encoding, job.clock.device)
                metrics = job.objective.outcome(task.compare(batch, truth)).metrics
                meters.add(metrics)
            with job.clock.phase(f"write_{split}"):
                values = in_physical_units(found, encoding)
                predicted = values | loads_of(shot, values)
                file.append_sample(
                    entry.name,
                    _positions(shot, encoding)
                    | {name: shot.value(name) for name in encoding.layout.inputs.scalars}
                    | summary.loads
                    | {name: shot.value(name) for name in values}
                    | {f"{name}_hat": own for name, own in (predicted | values).items()}
                    | {name: metrics[key].item() for name, key in scores.items()},
                )
            show(done / len(shots), "")
    with job.clock.phase("allreduce"):
        job.comm.sum_(meters.totals)
    return meters.means(split)


def _truth(
    shot: MeshShot, summary: ShotSummary, encoding: Encoding, device: torch.device
) -> dict[str, Tensor]:
    sample = constants_of(summary, encoding) | {
        "points": point_truth(shot.point_fields, summary.points, encoding),
        "faces": face_truth(shot, np.arange(summary.faces), encoding, summary),
        "point_weights": weights_of(summary.points, summary.points),
        "face_weights": weights_of(summary.faces, summary.faces),
    }
    return {name: torch.from_numpy(own)[None].to(device) for name, own in sample.items()}


def _geometry_names(encoding: Encoding) -> tuple[list[str], list[str]]:
    """Of the points and of the faces, where anything is predicted on them."""
    axes, targets = "xyz"[: encoding.layout.dim], encoding.layout.targets
    faces = [
        *(f"{kind}_{axis}" for kind in ("face", "normal") for axis in axes),
        "area",
        "in_forces",
    ]
    return [*axes] if targets.points else [], faces if targets.faces else []


def _positions(shot: MeshShot, encoding: Encoding) -> dict[str, Array]:
    points, faces = _geometry_names(encoding)
    in_forces = np.sign(shot.wall.force_areas)
    wall = (*shot.wall.centres.T, *shot.wall.normals.T, shot.wall.areas, in_forces)
    return dict(zip(points, shot.points.T, strict=False)) | dict(zip(faces, wall, strict=False))


def _schema(
    encoding: Encoding, own: Sequence[ShotSummary], loads: list[str], scores: list[str]
) -> Schema:
    targets, scaling = encoding.layout.targets, encoding.targets
    # Beside a large offset, such as that of an absolute pressure, float32 would lose the variation.
    pairs = zip(targets.all, scaling.offsets, scaling.scales, strict=True)
    precise = [name for name, offset, scale in pairs if abs(offset) > 100 * scale]
    points, faces = _geometry_names(encoding)
    schema = Schema(scores=scores, precise=[*precise, *points, *faces])
    for dimension, count, geometry, fields in (
        ("point", sum(summary.points for summary in own), points, targets.points),
        ("face", sum(summary.faces for summary in own), faces, targets.faces),
    ):
        if fields:
            schema.add_ragged(dimension, count, geometry, ("",))
            schema.add_ragged(dimension, count, fields, _KINDS)
    for name in encoding.layout.inputs.scalars:
        schema.add_array(name, ("",), np.zeros(()))
    for name in dict.fromkeys((*targets.scalars, *loads)):
        schema.add_array(name, _KINDS, np.zeros(()))
    return schema
