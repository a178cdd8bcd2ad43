"""Predicting all points and faces of a case, in chunks, and integrating its loads."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import integrate_loads
from hpc_train.problems.mesh.encoding import Encoding, TensorFeatures, exact
from hpc_train.problems.mesh.model import MeshModel, Outputs
from hpc_train.problems.mesh.samples import SCORED_ROWS
from hpc_train.problems.mesh.tensor_shot import TensorShot, in_little_memory
from hpc_train.problems.mesh.wall_coefficients import wall_coefficients
from hpc_train.util.float32 import float32_precision
from hpc_train.util.stall_guard import report_progress


@torch.no_grad()
def predict_scaled(model: MeshModel, shot: MeshShot) -> Outputs:
    """On the CPU, and in the order of the shot's points and faces. The shot need not be solved."""
    return scaled_outputs(model, TensorShot.of(shot, model.encoding.layout))


def scaled_outputs(model: MeshModel, shot: TensorShot) -> Outputs:
    """As `predict_scaled`, with gradients."""
    encoding, device = model.encoding, model.means.device
    layout = encoding.layout
    features = TensorFeatures(shot, layout, encoding.lengths)
    parameters = [shot.inputs[name] for name in layout.inputs.scalars]
    code = encoding.code_of_tensors(parameters, features.surface).to(device)
    names = (layout.targets.points, layout.targets.faces)
    counts = (len(shot.points) if names[0] else 0, len(shot.wall.areas) if names[1] else 0)
    results = [torch.empty(count, len(own)) for count, own in zip(counts, names, strict=True)]
    chunks, empty = max(1, -(-max(counts) // SCORED_ROWS)), torch.zeros(0, len(model.means))
    network = in_little_memory(model.whole, sum(counts))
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
        found = network(on_points.to(device), on_faces.to(device), code)
        results[0][points], results[1][faces] = found.points.cpu(), found.faces.cpu()
        report_progress()
    return Outputs(results[0], results[1], found.scalars.cpu())


def physical_tensors(found: Outputs, encoding: Encoding) -> dict[str, Tensor]:
    """Each target by its name, in float64."""
    columns = [own[..., n] for own in found for n in range(own.shape[-1])]
    scaling = encoding.targets
    each = zip(encoding.layout.targets.all, columns, scaling.scales, scaling.offsets, strict=True)
    return {name: own.double() * exact(scale) + exact(offset) for name, own, scale, offset in each}


def in_physical_units(found: Outputs, encoding: Encoding) -> dict[str, Array]:
    return {name: own.numpy() for name, own in physical_tensors(found, encoding).items()}


def predict_tensors(model: MeshModel, shot: TensorShot) -> dict[str, Tensor]:
    """Fields, wall values, scalars and loads by name, in physical units and with gradients."""
    device, wall = model.means.device, shot.wall
    with float32_precision(device), torch.autocast(device.type, enabled=False):
        values = physical_tensors(scaled_outputs(model, shot), model.encoding)
    values |= wall_coefficients(values, shot.reference, shot.points.shape[1])
    loads = integrate_loads(wall.centres, wall.normals, wall.force_areas, values, shot.reference)
    # A scalar that is a target, such as a table's Cd, keeps its name. It is the user's own.
    return values | {name: own for name, own in loads.items() if name not in values}


def loads_of(shot: MeshShot, values: dict[str, Array]) -> dict[str, float]:
    """The forces, moments and coefficients that the wall values among `values` give."""
    return replace(shot, face_fields=values).loads()
