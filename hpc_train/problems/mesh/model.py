"""From the features of points and faces to their scaled targets."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from hpc_train.config import plugins
from hpc_train.models.blocks import mark_output, start_at_zero
from hpc_train.models.mesh_net import MeshNet
from hpc_train.problems.mesh.encoding import Encoding
from hpc_train.problems.mesh.options import MeshOptions
from hpc_train.problems.mesh.own_network import OwnNetwork
from hpc_train.problems.mesh.samples import SampleSize
from hpc_train.training.checkpoint import Checkpoint

ENCODING, SAMPLE_SIZE = "mesh_encoding", "mesh_sample_size"  # Entries of a checkpoint.
_SCALAR_WIDTH = 64
_ROWS_AT_ONCE = 4096


class Outputs(NamedTuple):
    """Scaled targets, which are on the last axis."""

    points: Tensor
    faces: Tensor
    scalars: Tensor


class MeshModel(nn.Module):
    """A network, with the scaling round it, no slip, and a head for targets of one number."""

    means: Tensor
    deviations: Tensor
    growth: Tensor
    is_velocity: Tensor

    def __init__(self, encoding: Encoding, options: MeshOptions, size: SampleSize) -> None:
        super().__init__()
        self.encoding, self.sample_size = encoding, size
        layout, features, code = encoding.layout, len(encoding.feature_means), encoding.code_size
        targets = layout.targets
        outputs = len(targets.points) + len(targets.faces)
        self.network: nn.Module | None = None
        if outputs and plugins.is_plugin(name := options.model_name):
            self.network = OwnNetwork(
                name, options.model_args, features + code, outputs, layout.dim
            )
        elif outputs:
            offered = {"in_channels": features, "code_size": code, "out_channels": outputs}
            self.network = plugins.call(MeshNet, "model_args", options.model_args, offered)
        self.scalar_head = _scalar_head(code, len(targets.scalars)) if targets.scalars else None
        growth = torch.tensor(encoding.targets.growth).view(-1, len(targets.all))
        for key, values in {
            "means": torch.tensor(encoding.feature_means),
            "deviations": torch.tensor(encoding.feature_deviations),
            "growth": growth[:, :outputs].clone(),
            "is_velocity": torch.tensor([n in layout.velocity for n in range(len(targets.points))]),
        }.items():
            self.register_buffer(key, values, persistent=False)

    @classmethod
    def of_run(cls, saved: Checkpoint, options: MeshOptions) -> Self:
        """As the run built it. The weights are not loaded."""
        return cls(saved.read(ENCODING, Encoding), options, saved.read(SAMPLE_SIZE, SampleSize))

    @property
    def is_pointwise(self) -> bool:
        return not isinstance(self.network, OwnNetwork)

    def forward(self, points: Tensor, faces: Tensor, code: Tensor) -> Outputs:
        """Features are on `(case, row, feature)`, and the code on `(case, entry)`."""
        scalars = self.scalar_head(code).float() if self.scalar_head else code[:, :0]
        if self.network is None:
            return Outputs(points[..., :0], faces[..., :0], scalars)
        rows = torch.cat([points, faces], 1)
        positions = () if self.is_pointwise else (rows[..., 1 : 1 + self.encoding.layout.dim],)
        values = self.network((rows - self.means) / self.deviations, code, *positions).float()
        with torch.autocast(code.device.type, enabled=False):
            values = values * (code[:, None, : len(self.growth)] @ self.growth).exp()
        count, columns = points.shape[1], len(self.is_velocity)
        on_points, on_faces = values[:, :count, :columns], values[:, count:, columns:]
        if thickness := self.encoding.boundary_layer:
            rise = torch.tanh(points[..., :1] / thickness)
            on_points = on_points * torch.where(self.is_velocity, rise, 1)
        return Outputs(on_points, on_faces, scalars)

    def whole(self, points: Tensor, faces: Tensor, code: Tensor) -> Outputs:
        """As `forward`, for any number of rows of one case, without the axis of the cases.

        A user's network may let points see each other. It gets them in random groups of the size
        that it was trained on, so that they lie as densely as they did then.
        """
        if self.is_pointwise:
            parts = [
                self(points[None, start:stop], faces[None, start:stop], code[None])
                for start in range(0, max(1, len(points), len(faces)), _ROWS_AT_ONCE)
                for stop in [start + _ROWS_AT_ONCE]
            ]
            at_points, at_faces, numbers = zip(*parts, strict=True)
            return Outputs(torch.cat(at_points, 1)[0], torch.cat(at_faces, 1)[0], numbers[0][0])
        random = torch.Generator().manual_seed(0)
        orders = [torch.randperm(len(rows), generator=random) for rows in (points, faces)]
        sizes = (self.sample_size.points, self.sample_size.faces)
        count = max(-(-len(own) // max(1, size)) for own, size in zip(orders, sizes, strict=True))
        groups = [_grouped(own, size, count) for own, size in zip(orders, sizes, strict=True)]
        at_once = max(1, _ROWS_AT_ONCE // sum(sizes))
        parts = [
            self(points[own_points], faces[own_faces], code.expand(len(own_points), -1))
            for own_points, own_faces in zip(*(own.split(at_once) for own in groups), strict=True)
        ]
        on_points, on_faces, scalars = (torch.cat(own) for own in zip(*parts, strict=True))
        return Outputs(
            on_points.flatten(0, 1)[orders[0].argsort()],
            on_faces.flatten(0, 1)[orders[1].argsort()],
            scalars[0],
        )


def _grouped(order: Tensor, size: int, count: int) -> Tensor:
    """On (group, row). When all rows have been used, they are used again."""
    size = size if len(order) else 0
    return order[torch.arange(count * size) % max(1, len(order))].view(count, size)


def _scalar_head(code: int, targets: int) -> nn.Module:
    last = nn.Linear(_SCALAR_WIDTH, targets)
    start_at_zero(last)
    mark_output(last)
    hidden = (nn.Linear(code, _SCALAR_WIDTH), nn.SiLU(), nn.Linear(_SCALAR_WIDTH, _SCALAR_WIDTH))
    return nn.Sequential(*hidden, nn.SiLU(), last)
