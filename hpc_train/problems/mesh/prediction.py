"""Predicting all points and faces of a case, in chunks, and integrating its loads."""

from dataclasses import replace

import numpy as np
import torch

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.encoding import Encoding, Features
from hpc_train.problems.mesh.model import MeshModel, Outputs
from hpc_train.problems.mesh.samples import SCORED_ROWS
from hpc_train.util.stall_guard import report_progress


@torch.no_grad()
def predict_scaled(model: MeshModel, shot: MeshShot) -> Outputs:
    """On the CPU, and in the order of the shot's points and faces. The shot need not be solved."""
    encoding, device = model.encoding, model.means.device
    layout = encoding.layout
    features = Features(shot, layout, encoding.lengths)
    parameters = [shot.scalars[name] for name in layout.inputs.scalars]
    code = torch.from_numpy(encoding.code(parameters, features.surface)).to(device)
    names = (layout.targets.points, layout.targets.faces)
    counts = (len(shot.points) if names[0] else 0, len(shot.wall) if names[1] else 0)
    results = [torch.empty(count, len(own)) for count, own in zip(counts, names, strict=True)]
    chunks, empty = max(1, -(-max(counts) // SCORED_ROWS)), np.zeros((0, len(model.means)), "f4")
    for chunk in range(chunks):
        # A network that lets points see each other needs the whole domain and wall in each chunk.
        points, faces = (
            np.arange(chunk, count, chunks)
            if count > SCORED_ROWS
            else np.arange(0 if chunk and model.is_pointwise else count)
            for count in counts
        )
        on_points = features.of_points(points) if len(points) else empty
        on_faces = features.of_faces(faces) if len(faces) else empty
        point_rows, face_rows = (torch.from_numpy(a).to(device) for a in (on_points, on_faces))
        found = model.whole(point_rows, face_rows, code)
        results[0][points], results[1][faces] = found.points.cpu(), found.faces.cpu()
        report_progress()
    return Outputs(results[0], results[1], found.scalars.cpu())


def in_physical_units(found: Outputs, encoding: Encoding) -> dict[str, Array]:
    """Each target by its name, in float64."""
    targets, start = encoding.layout.targets, 0
    values: dict[str, Array] = {}
    for names, own in zip((targets.points, targets.faces, targets.scalars), found, strict=True):
        values |= dict(zip(names, encoding.targets.restored(own.numpy(), start).T, strict=True))
        start += len(names)
    return values


def loads_of(shot: MeshShot, values: dict[str, Array]) -> dict[str, float]:
    """The forces, moments and coefficients that the wall values among `values` give."""
    return replace(shot, face_fields=values).loads()
