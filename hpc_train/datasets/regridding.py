"""Carrying a shot's or a prediction's named fields to another grid of the same domain."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.walls import velocity_names
from hpc_train.geometry.grids import signed_distance
from hpc_train.geometry.resampling import Resampling, Values
from hpc_train.geometry.same_domain import GridMatch, PlacedGrid


@dataclass(frozen=True)
class Regridding:
    """The fields are NumPy arrays or torch tensors on `(..., *grid)`. `layout` names them."""

    layout: Layout
    resampling: Resampling
    sdf_scale: float  # The old SDF, times this, is in the unit of the new one.
    cell: float  # The size of an old cell, in the unit of the old SDF.

    @classmethod
    def both_ways(cls, layout: Layout, own: PlacedGrid, found: GridMatch) -> tuple[Self, Self]:
        """From the other grid to `own`, and back."""
        sizes = own.sdf_steps if any(own.sdf_steps) else [1.0] * layout.dim
        theirs = max(size / step for size, step in zip(sizes, found.resampling.steps, strict=True))
        return (
            cls(layout, found.resampling, found.sdf_scale, theirs / found.sdf_scale),
            cls(layout, found.resampling.reversed(), 1 / found.sdf_scale, max(sizes)),
        )

    def inputs(self, given: Mapping[str, Values], sdf: Values = None) -> dict[str, Values]:
        """`sdf` is the distance on the new grid. Give it unless that grid is the layout's."""
        resampling = self.resampling
        if SDF in given and sdf is None:
            sdf = resampling.smooth(given[SDF]) * self.sdf_scale
            if self.layout.walls == "mask":
                sdf = self._as_of_mask(sdf)
        return {
            name: sdf
            if name == SDF
            else resampling.within_range(own, (given[SDF] > 0, sdf > 0) if SDF in given else None)
            for name, own in given.items()
        }

    def fields(
        self, flow: Mapping[str, Values], sdf: Values | None, new_sdf: Values | None
    ) -> dict[str, Values]:
        """Targets that are fields. Solids have no effect on them, and are 0 in the result."""
        resampling = self.resampling
        if sdf is None or new_sdf is None:
            return {name: resampling.smooth(own) for name, own in flow.items()}
        moving, found = velocity_names(*flow), {}
        if moving:
            distances = sdf / self.cell, new_sdf / (self.cell * self.sdf_scale)
            found = dict(
                zip(moving, resampling.velocity([flow[n] for n in moving], *distances), strict=True)
            )
        found |= {
            n: resampling.one_sided(own, sdf > 0) for n, own in flow.items() if n not in found
        }
        return {name: found[name] * (new_sdf > 0) + 0.0 for name in flow}  # Adding turns -0 into 0.

    def _as_of_mask(self, sdf: Values) -> Values:
        """A model that has seen only distances to a mask's steps gets one of those."""
        layout, is_array = self.layout, isinstance(sdf, np.ndarray)
        solids = (sdf if is_array else sdf.detach().cpu().numpy()) <= 0
        found = [
            signed_distance(solid, layout.spacing or 1.0, layout.periodic)
            for solid in solids.reshape(-1, *self.resampling.target)
        ]
        distance = np.reshape(found, solids.shape)
        if is_array:
            return distance.astype(sdf.dtype)
        return sdf.new_tensor(distance) + (sdf - sdf.detach())  # So that gradients pass through.
