"""Whether a case's parameters, angle, size and shape resemble those of the training shots.

These checks need only the checkpoint. A calibration adds the network's own view of the case.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from hpc_train.geometry.body_measures import ANGLE, measure_body
from hpc_train.problems.mesh.encoding import Encoding
from hpc_train.problems.mesh.features import describe_shape
from hpc_train.problems.mesh.surface import Surface
from hpc_train.problems.mesh.tensor_shot import TensorShot
from hpc_train.problems.mesh.tensor_wall import TensorWall
from hpc_train.problems.trust.ranges import Range, span

# A size follows from several parameters, so its extremes are rarer, and its limits lie further out.
_SIZE_SLACK = 0.15  # Of its range.
_SIZE_MARGIN = 0.03  # Of the size itself, since a coarser mesh of one shape has other sizes.
_ANGLE_MARGIN = 1.0  # In degrees. A wall's camber and thickness turn its long axis a little.
_FAR_CODE = 5.0  # In standard deviations of the training shapes.
# How much of a shape the principal components may miss: as shares of the spread of the training
# shapes, and of their mean.
_UNEXPLAINED, _MESH_NOISE = 0.06, 0.003


class _Check(NamedTuple):
    unfamiliarity: Tensor
    warning: str  # It is given if that is above 1.


class Familiarity:
    """It is given each training shot's values. See `sizes_of` for the sizes."""

    def __init__(
        self,
        encoding: Encoding,
        parameters: Mapping[str, Sequence[float]],
        sizes: Mapping[str, Sequence[float]],
        angles: Sequence[float],
        is_closed: bool,
    ) -> None:
        self._encoding, self._is_closed = encoding, is_closed
        self._axes = "xyz"[: encoding.layout.dim]
        self._parameters = {name: Range.of(own) for name, own in parameters.items()}
        self._angle = Range.of(angles, margin=_ANGLE_MARGIN) if angles else None
        heights = [high - low for low, high in zip(sizes["y_low"], sizes["y_high"], strict=True)]
        units = {f"{a}_{end}": encoding.lengths.unit for a in self._axes for end in ("low", "high")}
        units["gap"] = 1.0
        self._sizes = {
            name: Range.of(own, _SIZE_SLACK, _SIZE_MARGIN * units.get(name, max(map(abs, own))))
            for name, own in {**sizes, "height": heights}.items()
        }

    def of(
        self, shot: TensorShot, stated: Mapping[str, float], *, with_shape: bool = True
    ) -> tuple[Tensor, list[str]]:
        """The unfamiliarity, with gradients, and the warnings. `stated` are further parameters.

        A calibrated run has a finer check of the shape, and does without this one.
        """
        parameters = list(self._of_parameters({**stated, **shot.inputs}))
        geometry = list(self._of_geometry(shot))
        if with_shape and (surface := shot.surface(self._encoding.lengths)):
            code, missed = self.compared(surface)
            text = "The shape is unlike those in training, or is placed differently."
            geometry.append(_Check(torch.cat([code.abs() / _FAR_CODE, missed[None]]).max(), text))
        worst = torch.stack([own.unfamiliarity for own in (*parameters, *geometry)]).max()
        # One change of a shape fails several checks, and the first names it best.
        failed = [own for own in geometry if own.unfamiliarity > 1][:1]
        return worst, [own.warning for own in (*parameters, *failed) if own.unfamiliarity > 1]

    def _of_parameters(self, values: Mapping[str, Tensor | float]) -> Iterator[_Check]:
        for name, seen in self._parameters.items():
            if name in values:
                yield _check(seen, torch.as_tensor(values[name], dtype=torch.float64), name)

    def _of_geometry(self, shot: TensorShot) -> Iterator[_Check]:
        wall, has_wall = shot.wall, bool(len(shot.wall.areas))
        if has_wall and self._angle and (angle := _angle_of(wall)) is not None:
            yield _check(self._angle, angle, "The body's angle in degrees")
        corners = wall.elements().flatten(0, 1) if has_wall else shot.points
        if has_wall and wall.corners is None and len(self._axes) == 3:
            corners = wall.centres
        what, low, high = "wall" if has_wall else "domain", corners.amin(0), corners.amax(0)
        for axis, *ends in zip(self._axes, low, high, strict=True):
            begin, end = self._sizes[f"{axis}_low"], self._sizes[f"{axis}_high"]
            yield _Check(
                torch.maximum(begin.unfamiliarity(ends[0]), end.unfamiliarity(ends[1])),
                f"The {what} spans {axis} = {span(*(own.item() for own in ends))}. In training it "
                f"began at {begin} and ended at {end}.",
            )
        if not has_wall:
            return
        # A tilt that no angle shows still makes the wall taller, wherever it is placed.
        if not self._angle:
            yield _check(self._sizes["height"], high[1] - low[1], "The wall's extent along y")
        yield from self._of_wall(wall)

    def _of_wall(self, wall: TensorWall) -> Iterator[_Check]:
        """As in `sizes_of`."""
        total, dim, gaps = wall.areas.sum(), len(self._axes), self._sizes["gap"]
        gap = ((wall.areas @ wall.normals).norm() / total).clamp(min=gaps.low)
        yield _Check(
            gaps.unfamiliarity(gap),
            "The wall has an opening that those in training lacked. Is a part missing?",
        )
        area, volume = ("length", "area") if dim == 2 else ("area", "volume")
        yield _check(self._sizes["area"], total, f"The wall's {area}")
        counted = f"The {area} of the faces that count in the forces"
        yield _check(self._sizes["force_area"], wall.force_areas.sum(), counted)
        if self._is_closed:
            offsets = wall.centres - wall.areas @ wall.centres / total
            within = wall.areas @ (offsets * wall.normals).sum(1) / dim
            yield _check(self._sizes["volume"], within, f"The {volume} within the wall")

    def compared(self, surface: Surface) -> tuple[Tensor, Tensor]:
        """The shape's principal components, and what they miss as a share of what they may."""
        anchors, mean, components = self._basis
        change = describe_shape(surface, anchors) - mean
        code, spreads = components @ change, 1 / components.norm(dim=1)
        missed = (change - (code * spreads**2) @ components).norm()
        return code, missed / (_UNEXPLAINED * spreads.norm() + _MESH_NOISE * mean.norm())

    @cached_property
    def _basis(self) -> tuple[Tensor, Tensor, Tensor]:
        shapes = self._encoding.shapes
        anchors, mean, components = (
            torch.tensor(own, dtype=torch.float64)
            for own in (shapes.anchors, shapes.mean, shapes.components)
        )
        return anchors, mean, components.view(-1, len(mean))


def _check(seen: Range, value: Tensor, subject: str) -> _Check:
    warning = f"{subject} is {value.item():.4g}, and in training it was {seen}."
    return _Check(seen.unfamiliarity(value), warning)


def _angle_of(wall: TensorWall) -> Tensor | None:
    """That of `measure_body`, with gradients."""
    areas = wall.force_areas
    if ANGLE not in measure_body(wall.centres.detach().numpy(), areas.detach().numpy()):
        return None
    x, y = (wall.centres - areas @ wall.centres / areas.sum()).T[:2]
    return -torch.rad2deg(torch.atan2(areas @ (2 * x * y), areas @ (x * x - y * y))) / 2
