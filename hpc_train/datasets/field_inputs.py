"""Inputs that are fields, and that follow from the geometry, so that a new shape can have them.

Such a field is the same in every training shot, like a distance to the channel's walls. Or it is
that in the fluid alone, like a region label, or a linear function of the SDF there, like a mask.
In solids it is then a linear function of the SDF too, which is mostly a constant.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pydantic import ConfigDict, with_config
from torch import Tensor

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.shots import Shots
from hpc_train.datasets.statistics import Statistics
from hpc_train.distributed.communicator import Communicator
from hpc_train.geometry.grids import Array
from hpc_train.util.stall_guard import report_progress

_TOLERANCE = 1e-5  # Of the field's range.
_FIRST_LOOK = 4  # Shots per rank. Most fields that follow no rule show that within these.


@with_config(ConfigDict(arbitrary_types_allowed=True))
@dataclass(frozen=True)
class FieldRule:
    """On each side of the walls, a line `[slope, offset]` in the SDF, or else `field`.

    The values are those that the reader gives, without the layout's offset.
    """

    field: Tensor | None = None
    fluid: list[float] | None = None
    solid: list[float] | None = None
    estimated: Tensor | None = None  # Where `field` has a neighbour's value, which may be wrong.

    def apply(self, sdf: Array) -> Array:
        fluid, solid = (
            line[0] * sdf.astype(np.float64) + line[1] if line else np.asarray(self.field)
            for line in (self.fluid, self.solid)
        )
        return np.where(sdf > 0, fluid, solid).astype(np.float32)

    def estimated_cells(self, sdf: Array) -> int:
        return 0 if self.estimated is None else int((self.estimated.numpy() & (sdf > 0)).sum())


def find_field_rules(
    data: Shots, statistics: Statistics, comm: Communicator
) -> dict[str, dict[str, Any]]:
    """The rules that hold in all shots, as a checkpoint stores them. Every rank must call it."""
    layout = data.layout
    names = [name for name in statistics.varying or () if name != SDF and layout.masked]
    all_sums = {name: _FieldSums(layout, statistics, name) for name in names}
    exact = [index for index, shot in enumerate(data.shots) if not shot.onto]  # Not resampled.
    mine, rules = [exact[place] for place in comm.share(len(exact))], {}
    for indices in (mine[:_FIRST_LOOK], mine[_FIRST_LOOK:]):
        if not all_sums:
            break
        with comm.checking():
            for index in indices:
                given = dict(zip(layout.given, data[index]["given"].numpy(), strict=True))
                for name, sums in all_sums.items():
                    sums.add(given[name], given[SDF])
                report_progress()
        rules = {name: rule for name, sums in all_sums.items() if (rule := sums.rule(comm))}
        all_sums = {name: all_sums[name] for name in rules}
    data.reader.close()
    return {name: dict(vars(rule)) for name, rule in rules.items()}


class _FieldSums:
    """Sums of one field, scaled to the range 0 to 1, in the fluid and in solids."""

    def __init__(self, layout: Layout, statistics: Statistics, name: str) -> None:
        low, high = statistics.fields[name]["low"], statistics.fields[name]["high"]
        self._low, self._span = low - layout.offset(name), high - low
        self._cells = np.zeros((2, 3, *layout.grid))  # The count, the sum, and the sum of squares.
        self._products = np.zeros((2, 3, 3))  # Of the SDF, 1 and the field with each other.

    def add(self, field: Array, sdf: Array) -> None:
        values = (field.astype(np.float64) - self._low) / self._span
        for side, inside in enumerate((sdf > 0, sdf <= 0)):
            self._cells[side] += inside * np.stack([np.ones_like(values), values, values**2])
            columns = np.stack([sdf[inside], np.ones(inside.sum()), values[inside]])
            self._products[side] += columns @ columns.T

    def rule(self, comm: Communicator) -> FieldRule | None:
        cells, products = self._cells.copy(), self._products.copy()
        comm.sum_(torch.from_numpy(cells))
        comm.sum_(torch.from_numpy(products))
        fluid, solid = map(self._line, products)
        # With one shape in all shots, a mask is the same in all of them too.
        has_one_shape = not (cells[0, 0] * cells[1, 0]).any()
        field = self._fixed(cells.sum(axis=0))
        if field is not None and not (has_one_shape and solid):
            return FieldRule(torch.from_numpy(field))
        if fluid and solid:
            return FieldRule(None, fluid, solid)
        if solid and (field := self._fixed(cells[0])) is not None:
            field, estimated = _filled(field, cells[0, 0] == 0)
            return FieldRule(torch.from_numpy(field), None, solid, torch.from_numpy(estimated))
        return None

    def _fixed(self, sums: Array) -> Array | None:
        """Each cell's value, if it never differs."""
        mean, square = sums[1:] / np.maximum(sums[0], 1)
        if (square - mean**2).max() > _TOLERANCE**2:
            return None
        return np.asarray(self._low + self._span * mean, np.float32)

    def _line(self, products: Array) -> list[float] | None:
        count, total, squares = products[1, 1], products[1, 2], products[2, 2]
        if not count:
            return None
        slope, offset = 0.0, total / count
        if squares / count - offset**2 > _TOLERANCE**2:
            slope, offset = np.linalg.lstsq(products[:2, :2], products[:2, 2], rcond=None)[0]
        if (squares - slope * products[0, 2] - offset * total) / count > _TOLERANCE**2:
            return None
        return [float(self._span * slope), float(self._low + self._span * offset)]


def _filled(field: Array, hidden: Array) -> tuple[Array, Array]:
    """Give cells that were always solid the nearest value. Also returns where that is a guess."""
    from scipy import ndimage  # Slow to import, and rarely needed.

    nearest = ndimage.distance_transform_edt(hidden, return_distances=False, return_indices=True)
    field = field[tuple(nearest)]
    around = field[ndimage.binary_dilation(hidden)]
    return field, hidden & bool(around.size and np.ptp(around) > 0)
