"""Made-up flows round a circle or a sphere, on meshes of any fineness, and networks for them."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.meshes.shot_file import write_mesh_shot
from hpc_train.geometry.loads import Reference
from hpc_train.geometry.wall import Wall


def directions(count, dim):
    """Unit vectors that cover the circle or the sphere evenly."""
    steps = np.arange(count) + 0.5
    if dim == 2:
        return np.stack([f(2 * np.pi * steps / count) for f in (np.cos, np.sin)], 1)
    height, turn = 1 - 2 * steps / count, np.pi * (1 + 5**0.5) * steps
    ring = np.sqrt(1 - height**2)
    return np.stack([ring * np.cos(turn), ring * np.sin(turn), height], 1)


def ball_flow(radius=0.5, speed=1.0, faces=24, layers=8, dim=2):
    """The fields are smooth in the radius and the speed. They solve no equation."""
    normals = directions(faces, dim)
    area = 2 * np.pi * radius if dim == 2 else 4 * np.pi * radius**2
    wall = Wall(radius * normals, normals, np.full(faces, area / faces))
    distance = np.geomspace(0.02, 2, layers).repeat(faces)
    outward = np.tile(normals, (layers, 1))
    rise, decay = np.tanh(distance / (0.5 * radius)), np.exp(-distance)
    velocity = (
        speed * rise[:, None] * (np.eye(dim)[0] - 0.5 * (decay * outward[:, 0])[:, None] * outward)
    )
    shear = 0.1 * speed / radius * (np.eye(dim)[0] - normals[:, :1] * normals)

    def pressure(at):
        return speed**2 * (-at[:, 0] - 0.3 * at[:, 1] + radius * at[:, 0] ** 2)

    return MeshShot(
        outward * (radius + distance)[:, None],
        wall,
        dict(zip("uvw", velocity.T, strict=False)) | {"p": pressure(outward) * decay},
        {"p_wall": pressure(normals)}
        | {f"tau_{a}": v for a, v in zip("xyz", shear.T, strict=False)},
        parameters={"speed": speed},
        results={"Nu": 2 + 3 * speed * radius},
        reference=Reference(speed=speed, area=2 * radius, length=2 * radius),
    )


def mesh_set(folder, counts=(13, 5, 2), dim=2, change=lambda shot: shot):
    """The shots differ in their numbers of points and faces. One count gives no split folders."""
    random, number = np.random.default_rng(0), 0
    splits = ("train", "val", "test") if len(counts) > 1 else ("",)
    for split, count in zip(splits, counts, strict=False):
        (folder / split).mkdir(parents=True, exist_ok=True)
        for _ in range(count):
            reach = 1 if split in ("train", "") else 0.6
            radius, speed = np.array([0.5, 1.5]) + reach * random.uniform(-1, 1, 2) * [0.1, 0.5]
            faces = int(random.integers(20, 30)) * (1 if dim == 2 else 4)
            shot = ball_flow(radius, speed, faces, int(random.integers(6, 10)), dim)
            write_mesh_shot(folder / split / f"case{number:02}.nc", change(shot), {})
            number += 1
    return folder


def surface_only(shot):
    return replace(shot, points=shot.points[:0], point_fields={})


def without_wall(shot):
    return replace(shot, wall=Wall.empty(shot.dim), face_fields={})


class PointNet(nn.Module):
    def __init__(self, in_channels, out_channels, width=32):
        super().__init__()
        self.first, self.last = nn.Linear(in_channels, width), nn.Linear(2 * width, out_channels)

    def forward(self, x):
        hidden = self.first(x).tanh()
        return self.last(torch.cat([hidden, hidden.mean(1, keepdim=True).expand_as(hidden)], -1))


class GraphNet(nn.Module):
    neighbours = 4

    def __init__(self, in_channels, out_channels, dim):
        super().__init__()
        self.first, self.edge = nn.Linear(in_channels, 32), nn.Linear(32 + dim, 32)
        self.last = nn.Linear(32, out_channels)

    def forward(self, x, positions, edge_index):
        hidden, places = self.first(x).tanh().flatten(0, 1), positions.flatten(0, 1)
        source, target = edge_index
        assert len(source) == self.neighbours * len(hidden)
        assert (source // x.shape[1] == target // x.shape[1]).all()
        messages = self.edge(torch.cat([hidden[source], places[source] - places[target]], 1))
        return self.last(hidden.index_add(0, target, 0.1 * messages)).unflatten(0, x.shape[:2])


class WrongShape(PointNet):
    def forward(self, x):
        return super().forward(x).transpose(1, 2)
