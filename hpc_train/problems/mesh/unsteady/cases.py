"""What the model needs of a mesh and its parameters, and the joining of samples into a batch."""

import numpy as np
import torch

from hpc_train.datasets.loader import Batch
from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.encoding import Encoding, Features
from hpc_train.problems.mesh.unsteady.anchors import Stencil, places_of, stencil
from hpc_train.problems.mesh.unsteady.modes import Modes
from hpc_train.problems.mesh.unsteady.reading import live_places, place_counts
from hpc_train.problems.rollouts.space import LIVE, Case

CODE = "code"  # The parameters, the shape, a 1, and the input fields' principal components.
# The stencil of each anchor among the places.
ANCHOR_ROWS, ANCHOR_WEIGHTS = "anchor_rows", "anchor_weights"
# By place: its stencil among the anchors, its features, and on the wall its normal and its share
# of the area that counts in the forces.
BY_PLACE = ROWS, WEIGHTS, GAPS, FEATURES, WALL = "rows", "weights", "gaps", "features", "wall"


def make_case(shot: MeshShot, modes: Modes) -> Case:
    """`shot` needs its geometry, its parameters and its input fields."""
    encoding = modes.encoding
    points, faces = counts = place_counts(shot, encoding.layout)
    places = places_of(shot, counts, encoding.lengths)
    to_anchors, to_places = stencil(places, modes.anchors), stencil(modes.anchors, places)
    inputs = inputs_at_anchors(shot, encoding, to_anchors, len(modes.point_anchors))
    code = [geometry_code(shot, encoding), modes.input_shapes @ (inputs - modes.input_mean)]
    features = np.zeros((points + faces, 0), np.float32)
    if not modes.is_exact:
        own = Features(shot, encoding.layout, encoding.lengths)
        parts = zip((own.of_points, own.of_faces), counts, strict=True)
        features = np.vstack([compute(np.arange(count)) for compute, count in parts if count])
        features = (features - encoding.feature_means) / encoding.feature_deviations
    areas = shot.wall.force_areas[:faces, None]
    wall = np.hstack([shot.wall.normals[:faces], areas / (areas.sum() or 1.0)])
    return {
        LIVE: live_places(counts, encoding.layout),
        CODE: np.concatenate(code, dtype=np.float32),
        ANCHOR_ROWS: to_anchors.rows,
        ANCHOR_WEIGHTS: to_anchors.weights,
        ROWS: to_places.rows,
        WEIGHTS: to_places.weights,
        GAPS: to_places.gaps,
        FEATURES: features.astype(np.float32),
        WALL: np.pad(wall, ((points, 0), (0, 0))).astype(np.float32),
    }


def geometry_code(shot: MeshShot, encoding: Encoding) -> Array:
    """The code that a steady model gets."""
    parameters = [shot.scalars[name] for name in encoding.layout.inputs.scalars]
    surface = encoding.lengths.surface(shot.wall) if encoding.shapes.components else None
    return encoding.code(parameters, surface)


def at_anchors(states: Array, to_anchors: Stencil, code: Array, encoding: Encoding) -> Array:
    """From states in physical units to normalised values on `(..., channel, anchor)`."""
    scaling = encoding.targets
    growth = np.reshape(scaling.growth, (-1, len(scaling.scales)))
    scales = np.array([own or 1.0 for own in scaling.scales]) * np.exp(code[: len(growth)] @ growth)
    near = states[..., to_anchors.rows] - np.reshape(scaling.offsets, (-1, 1, 1))
    return np.asarray((near * to_anchors.weights).sum(-1) / scales[:, None])


def inputs_at_anchors(
    shot: MeshShot, encoding: Encoding, to_anchors: Stencil, point_anchors: int
) -> Array:
    """The input fields, each in units of its deviation, one after the other."""
    inputs, parts = encoding.layout.inputs, [np.zeros(0)]
    points = place_counts(shot, encoding.layout)[0]
    for number, name in enumerate(names := inputs.points + inputs.faces, -len(names)):
        own, first = (slice(point_anchors), 0)
        if name in inputs.faces:
            own, first = slice(point_anchors, None), points
        values = shot.value(name) - encoding.feature_means[number]
        # A stencil's unused columns have the row 0 and the weight 0.
        near = values[(to_anchors.rows[own] - first).clip(0)] * to_anchors.weights[own]
        parts.append(near.sum(1) / encoding.feature_deviations[number])
    return np.concatenate(parts)


def collate(samples: list[dict[str, Array]]) -> Batch:
    """Smaller arrays are filled with zeros, which are places that are not live and weigh 0."""
    batch = {}
    for name in samples[0]:
        arrays = [sample[name] for sample in samples]
        if len(shapes := {own.shape for own in arrays}) > 1:
            largest = np.max(list(shapes), axis=0)
            arrays = [np.pad(own, [(0, n) for n in largest - own.shape]) for own in arrays]
        batch[name] = torch.from_numpy(np.array(arrays))
    return batch
