"""One pass over a split that scores every point and face, and writes this rank's predictions."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.distributed.console import progress
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.baselines import regressed_numbers
from hpc_train.problems.mesh.cases import face_truth, point_truth
from hpc_train.problems.mesh.encoding import Encoding
from hpc_train.problems.mesh.estimating import estimate_case
from hpc_train.problems.mesh.file_contents import FileContents
from hpc_train.problems.mesh.mesh_set import MeshSet
from hpc_train.problems.mesh.model import MeshModel, Outputs
from hpc_train.problems.mesh.prediction import in_physical_units, loads_of, predict_scaled
from hpc_train.problems.mesh.samples import constants_of, weights_of
from hpc_train.problems.mesh.summary import ShotSummary
from hpc_train.problems.mesh.task import MeshTask
from hpc_train.problems.mesh.tensor_shot import TensorShot
from hpc_train.problems.mesh.tensor_wall import as_tensor
from hpc_train.problems.setup import InferencePass
from hpc_train.problems.trust.estimate import Trust
from hpc_train.runfiles.prediction_writer import prediction_file
from hpc_train.training.meters import Meters


def score_split(
    data: MeshSet, split: str, task: MeshTask, training: Sequence[ShotSummary], job: InferencePass
) -> dict[str, float]:
    """The split's means over all ranks."""
    model, encoding, every = task.model.eval(), task.model.encoding, data.splits[split]
    own = job.comm.share(len(every))
    meters = Meters(job.objective.names, job.clock.device)
    scores = {name.replace("_{split}", ""): name for name in job.objective.names}
    summaries = [data.summaries[shot] for shot in every]
    regression = job.comm.on_root(
        lambda: regressed_numbers(encoding.layout, encoding.parameters, training, summaries)
    )
    contents = FileContents(encoding, task.load_errors, summaries, *regression, not job.trust.note)
    schema = contents.schema(own, list(scores))
    attributes = {**job.attributes, **contents.attributes(), "data_dir": str(data.options.data_dir)}
    with (
        prediction_file(job.predictions, len(own), schema, attributes) as file,
        progress(f"Predicting {split}") as show,
    ):
        for done, index in enumerate(own, 1):
            with job.clock.phase(f"data_wait_{split}"):
                shot, summary = data.read(every[index]), summaries[index]
            with job.clock.phase(split):
                found = predict_scaled(model, shot)
                batch = Outputs(*(own[None].to(job.clock.device) for own in found))
                truth = _truth(shot, summary, encoding, job.clock.device)
                metrics = job.objective.outcome(task.compare(batch, truth)).metrics
                meters.add(metrics)
                predicted = in_physical_units(found, encoding)
                estimates = {} if job.trust.note else _estimates(job.trust, model, shot, predicted)
            with job.clock.phase(f"write_{split}"):
                values = contents.values(index, shot, predicted) | estimates
                values |= {name: metrics[key].item() for name, key in scores.items()}
                file.append_sample(every[index].name, values)
            show(done / len(own), "")
    with job.clock.phase("allreduce"):
        job.comm.sum_(meters.totals)
    return meters.means(split)


@torch.no_grad()
def _estimates(
    trust: Trust, model: MeshModel, shot: MeshShot, predicted: dict[str, Array]
) -> dict[str, float]:
    values = loads_of(shot, predicted) | predicted
    tensors = {name: as_tensor(own) for name, own in values.items()}
    found = estimate_case(trust, [model], TensorShot.of(shot, model.encoding.layout), tensors)[1]
    return {name: own.item() for name, own in found.items()}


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
