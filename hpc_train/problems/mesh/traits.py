"""A case on a mesh as the error estimate sees it."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from hpc_train.geometry.body_measures import ANGLE, measure_body
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import SHEAR, WALL_PRESSURE
from hpc_train.models.mesh_net import MeshNet
from hpc_train.problems.mesh.encoding import Encoding, TensorFeatures
from hpc_train.problems.mesh.features import describe_shape
from hpc_train.problems.mesh.model import MeshModel
from hpc_train.problems.mesh.samples import SCORED_ROWS
from hpc_train.problems.mesh.summary import load_part
from hpc_train.problems.mesh.surface import Surface
from hpc_train.problems.mesh.tensor_shot import TensorShot
from hpc_train.problems.trust.traits import Traits, embed_code, pooled
from hpc_train.util.float32 import float32_precision

_LEAST_REACH = 0.08  # A finer description would tell two meshes of one shape apart.
_OF_BODY = (ANGLE, "thickness", "camber", "length")  # For a round body they mean little.


def some_rows(count: int, most: int = SCORED_ROWS) -> Array:
    """All rows, or a fixed random choice of them."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def traits_of(model: MeshModel, shot: TensorShot) -> Traits:
    """They need no points of the flow, so an outline has nearly the traits of its mesh."""
    encoding, wall, device = model.encoding, shot.wall, model.means.device
    layout = encoding.layout
    features = TensorFeatures(shot, layout, encoding.lengths)
    parameters = {name: shot.inputs[name] for name in layout.inputs.scalars}
    code = encoding.code_of_tensors(list(parameters.values()), features.surface)
    if isinstance(model.network, MeshNet) and layout.has_wall and not layout.inputs.points:
        rows = some_rows(len(wall.areas))
        scaled = (features.of_faces(rows).to(device) - model.means) / model.deviations
        with float32_precision(device), torch.autocast(device.type, enabled=False):
            hidden = model.network.hidden(scaled[None], code.to(device)[None])[0]
        embedding = pooled(hidden[0], wall.areas[rows])
    else:
        embedding = embed_code(torch.cat([code[:-1].double(), *_beside_code(encoding, shot)]))
    body = measure_body(wall.centres.detach().numpy(), wall.force_areas.detach().numpy())
    measures = {name: body[name] for name in _OF_BODY if ANGLE in body}
    measures |= {name: own.item() for name, own in parameters.items()}
    return Traits(embedding, measures, shape=_fine_description(encoding, features.surface))


def _fine_description(encoding: Encoding, surface: Surface | None) -> Tensor:
    """As for the shape's code, but each anchor sees little more than its own part of the wall."""
    if surface is None or len(encoding.shapes.anchors) < 2:
        return torch.zeros(0)
    anchors = torch.tensor(encoding.shapes.anchors, dtype=torch.float64)
    spacing = torch.cdist(anchors, anchors).kthvalue(2).values.median().item()
    return describe_shape(surface, anchors, max(spacing, _LEAST_REACH))


def _beside_code(encoding: Encoding, shot: TensorShot) -> list[Tensor]:
    """The mean and spread of each input field."""
    layout, parts = encoding.layout, []
    names = (*layout.inputs.points, *layout.inputs.faces)
    for n, name in enumerate(names, -len(names)):
        field = (shot.inputs[name] - encoding.feature_means[n]) / encoding.feature_deviations[n]
        field = field if len(field) else torch.zeros(1)
        parts.append(pooled(field[:, None], torch.ones(len(field))))
    return parts


def miss_scales(
    encoding: Encoding, shot: TensorShot, values: Mapping[str, Tensor]
) -> dict[str, Tensor | float]:
    """What the miss of each load and scalar target is relative to, from predicted `values`.

    A load's scale is the force that the stresses would give if none cancelled another. Unlike the
    load itself, it never vanishes.
    """
    wall, reference, targets = shot.wall, shot.reference, encoding.layout.targets
    scales: dict[str, Tensor | float] = {}
    if (part := load_part(values)) is not None:
        stresses = [values[name] for name in SHEAR if name in values and part != "_pressure"]
        stresses += [values[WALL_PRESSURE] - reference.pressure] if part != "_friction" else []
        force = wall.force_areas @ torch.stack(stresses).norm(dim=0)
        moment = force * encoding.lengths.unit
        scales = {f"force_{axis}": force for axis in "xyz"}
        scales |= {f"moment_{axis}": moment for axis in "xyz"}
        if reference.dynamic_pressure and reference.area:
            unit = reference.dynamic_pressure * reference.area
            scales |= {"Cd": force / unit, "Cl": force / unit}
            scales |= {"Cm": moment / unit / reference.length} if reference.length else {}
        scales = {name + part: own for name, own in scales.items() if name + part in values}
    spreads = encoding.targets.scales[len(targets.all) - len(targets.scalars) :]
    return scales | {name: own or 1.0 for name, own in zip(targets.scalars, spreads, strict=True)}
