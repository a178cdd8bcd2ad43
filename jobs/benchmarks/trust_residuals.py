"""How far a mesh run's prediction of an incompressible 2-D flow is from obeying its equations."""

from dataclasses import replace

import numpy as np

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.model import MeshModel
from hpc_train.problems.mesh.prediction import in_physical_units, loads_of, predict_scaled

POINTS, STEP = 200, 0.01
RADIUS = 3.0  # Of the circle for the momentum balance, in lengths of the wall.


def residuals(model: MeshModel, shot: MeshShot) -> dict[str, float]:
    wall, lengths = shot.wall, model.encoding.lengths
    viscosity = shot.parameters["nu"]

    def flow_at(*groups: Array) -> tuple[list[Array], dict[str, Array]]:
        """u, v and p on (point, field) for each group of points, and all predicted values."""
        found = predict_scaled(model, replace(shot, points=np.concatenate(groups)))
        values = in_physical_units(found, model.encoding)
        return np.split(np.column_stack([values[n] for n in "uvp"]), len(groups)), values

    def gradients(points: Array, step: float) -> tuple[Array, Array, Array]:
        steps = step * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
        (east, west, north, south), _ = flow_at(*(points + own for own in steps))
        return (east + west) / 2, (east - west) / (2 * step), (north - south) / (2 * step)

    cell = lengths.first_cell * lengths.unit
    points = shot.points[np.random.default_rng(0).choice(len(shot.points), POINTS, replace=False)]
    _, by_x, by_y = gradients(points, cell / 2)
    continuity = np.abs(by_x[:, 0] + by_y[:, 1]).mean() / np.abs([by_x, by_y])[..., :2].mean()

    (near,), values = flow_at(wall.centres + cell * wall.normals)
    along = wall.normals[:, ::-1] * [1, -1]
    shear = (np.column_stack([values["tau_x"], values["tau_y"]]) * along).sum(1)
    from_velocity = viscosity * (near[:, :2] * along).sum(1) / cell
    shear_gap = wall.areas @ np.abs(shear - from_velocity) / (wall.areas @ np.abs(shear))

    angles = np.linspace(0, 2 * np.pi, POINTS, endpoint=False)
    out, radius = np.column_stack([np.cos(angles), np.sin(angles)]), RADIUS * lengths.unit / 2
    flow, by_x, by_y = gradients(lengths.origin + radius * out, STEP)
    stress = viscosity * (2 * by_x[:, 0] * out[:, 0] + (by_y[:, 0] + by_x[:, 1]) * out[:, 1])
    deficit = (shot.reference.speed - flow[:, 0]) * (flow[:, :2] * out).sum(1)
    far_drag = 2 * np.pi * radius * (deficit - flow[:, 2] * out[:, 0] + stress).mean()
    return {
        "continuity": float(continuity),
        "shear": float(shear_gap),
        "far_field_drag": float(abs(far_drag / loads_of(shot, values)["force_x"] - 1)),
    }
