"""Augmentation by shifts, quarter turns and further reflections, where the flow has them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hpc_train.datasets.device_prefetch import upload
from hpc_train.datasets.layout import Layout
from hpc_train.datasets.loader import Batch
from hpc_train.datasets.statistics import Statistics
from hpc_train.geometry.grids import Periodic, axis_names
from hpc_train.problems.mirroring import SCALARS
from hpc_train.problems.steady.mirror import derive_coarse_levels, kept_numbers
from hpc_train.problems.steady.options import SteadyOptions
from hpc_train.util.errors import InputError
from hpc_train.util.quantities import component_axis

# A shift is up to this share of the side, either way. That gives a strided network every alignment
# of the geometry, and one that knows positions need not learn far other ones.
_FARTHEST_SHIFT = 1 / 8
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples spread a sample's shifts evenly over the epochs.
_FORCE = re.compile(r"c_?[dl]|(drag|lift)(_?coef.*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Symmetry:
    kind: str
    axis: str  # Along which it shifts or reflects, or about which it turns.

    @classmethod
    def named(cls, names: Sequence[str] | None) -> list["Symmetry"]:
        return [cls(*name.split("_")) for name in names or () if name != "none"]

    def __str__(self) -> str:
        return f"{self.kind}_{self.axis}"

    @property
    def moved(self) -> str:
        """The axes that it moves cells along."""
        return "xyz".replace(self.axis, "") if self.kind == "rotate" else self.axis

    def fault(self, layout: Layout) -> str | None:
        """Why it cannot be applied to these fields. A wrong guess would teach false flows."""
        axes = axis_names(layout.dim)
        if not set(self.moved) <= set(axes):
            plane = ". A plane flow turns about z" if self.kind == "rotate" else ""
            return f"the data have {layout.dim} dimensions{plane}"
        if len({layout.grid[axes.index(axis)] for axis in self.moved}) > 1:
            return f"the grid has not as many cells along {' as along '.join(self.moved)}"
        kept = set.intersection(*map(kept_numbers, self.moved))
        fields = (*layout.given, *layout.fields)
        unknown = [name for name in layout.numbers if name.lower() not in kept]
        if self.kind == "shift":
            unknown = [name for name in unknown if not _FORCE.fullmatch(name)]
        else:
            unknown += [n for n in fields if not component_axis(n) and n.lower() not in SCALARS]
        if unknown:
            return f"it is not known what it does to {', '.join(unknown)}"
        moving = [name for name in fields if (component_axis(name) or "-") in self.moved]
        if self.kind != "shift" and (held := [name for name in moving if layout.offset(name)]):
            return f"{held[0]} hardly varies, so the data do not have this symmetry"
        for group in (layout.given, layout.fields) if self.kind == "rotate" else ():
            if lone := [n for n in group if n in moving and _partner(n, group, self.moved) is None]:
                return f"it turns {lone[0]} into a component that is missing"
        return None


def fault_of_symmetries(names: tuple[str, ...], layout: Layout) -> str | None:
    faults = ((own, own.fault(layout)) for own in Symmetry.named(names))
    return next((f"{own} cannot be used: {fault}" for own, fault in faults if fault), None)


def _partner(name: str, names: Sequence[str], plane: str) -> int | None:
    """Where the same vector's component along the plane's other axis is."""
    other = plane.replace(component_axis(name) or "", "")
    is_stream = name.lower().endswith("inf")
    alike = (n for n, own in enumerate(names) if own.lower().endswith("inf") == is_stream)
    return next((n for n in alike if component_axis(names[n]) == other), None)


def shifted_axes(options: SteadyOptions, layout: Layout) -> Periodic:
    named = {own.axis for own in Symmetry.named(options.symmetries) if own.kind == "shift"}
    return tuple(axis in named for axis in axis_names(layout.dim)) if named else ()


class Symmetries:
    """Each sample's image follows from the seed, the epoch and the sample alone."""

    def __init__(
        self, options: SteadyOptions, layout: Layout, statistics: Statistics, samples: int
    ) -> None:
        self._symmetries, self._layout = Symmetry.named(options.symmetries), layout
        random = np.random.RandomState([options.seed, 0, 2])
        self._phases = torch.from_numpy(random.rand(len(self._symmetries), samples)).float()
        # By the symmetry and the batch's entry: each channel's source and sign in the image.
        self._channels: dict[tuple[Symmetry, str], tuple[Tensor, Tensor]] = {}
        self._finest = f"targets{layout.levels - 1}", f"fluid{layout.levels - 1}"
        axes = axis_names(layout.dim)
        for own in self._symmetries:
            steps = [statistics.spacing[axes.index(axis)] for axis in own.moved]
            if layout.masked and not math.isclose(min(steps), max(steps), rel_tol=0.02):
                raise InputError(f"symmetries {own}: the cells are not square in that plane.")
            for entry, names in (("given", layout.given), (self._finest[0], layout.targets)):
                self._channels[own, entry] = self._image_channels(own, names)

    def __call__(self, batch: Batch, epoch: int) -> Batch:
        index, varied = batch["index"], dict(batch)
        self._phases = upload(self._phases, index.device)
        for number, own in enumerate(self._symmetries):
            # Each symmetry has a step of its own, or they would change in step with each other.
            draws = (self._phases[number, index] + epoch * _GOLDEN ** (1 / (number + 1)) % 1) % 1
            for entry in ("given", *self._finest):
                varied[entry] = self._applied(own, entry, varied[entry], draws)
        derive_coarse_levels(varied, self._layout.levels)
        return varied

    def _applied(self, own: Symmetry, entry: str, fields: Tensor, draws: Tensor) -> Tensor:
        axes = [-1 - "xyz".index(axis) for axis in own.moved]
        if own.kind == "shift":
            return _shifted(fields, fields.dim() + axes[0], draws)
        image, count = fields, 4 if own.kind == "rotate" else 2
        times = (draws * count).long().view(-1, *[1] * (fields.dim() - 1))
        for done in range(1, count):
            image = (image.transpose(*axes) if own.kind == "rotate" else image).flip(axes[0])
            if parts := self._channels.get((own, entry)):
                sources, signs = (upload(part, fields.device) for part in parts)
                self._channels[own, entry] = sources, signs
                image = image.index_select(1, sources) * signs
            fields = image.where(times == done, fields)
        return fields

    def _image_channels(self, own: Symmetry, names: Sequence[str]) -> tuple[Tensor, Tensor]:
        """A quarter turn swaps its two axes, and then reverses the first as a reflection does."""
        sources, signs = list(range(len(names))), [1.0] * len(names)
        for column, name in enumerate(names):
            axis = None if name in self._layout.numbers else component_axis(name)
            if axis == own.moved[0]:
                signs[column] = -1.0
            if own.kind == "rotate" and axis and axis in own.moved:
                sources[column] = _partner(name, names, own.moved) or 0
        return torch.tensor(sources), torch.tensor(signs).view(-1, *[1] * self._layout.dim)


def _shifted(fields: Tensor, axis: int, draws: Tensor) -> Tensor:
    side, before = fields.shape[axis], math.prod(fields.shape[1:axis])
    shifts = ((2 * draws - 1) * (_FARTHEST_SHIFT * side)).round().long()
    along = (torch.arange(side, device=fields.device) - shifts[:, None, None]) % side
    starts = side * torch.arange(len(fields) * before, device=fields.device).view(-1, before, 1)
    lines = fields.reshape(len(fields) * before * side, -1)
    return lines.index_select(0, (starts + along).flatten()).view(fields.shape)
