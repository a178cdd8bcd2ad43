"""The shape that every shot of a data set must have, and that a model is built for."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from hpc_train.geometry.grids import Array, Periodic
from hpc_train.util.quantities import Quantity, quantities

SDF = "SDF"
LABELLED = "labelled"  # In a sample of a set with unlabelled shots: whether it has a flow.
COARSENESS = "coarseness"  # In a sample of a layout that `marks_coarse`: from 0 to below 1.
_MOST_DERIVED_LEVELS = 3
_SMALLEST_COARSE_SIDE = 16


@dataclass(frozen=True)
class Layout:
    inputs: tuple[str, ...]
    targets: tuple[str, ...]
    grid: tuple[int, ...]  # Of the finest level, with the patches joined.
    levels: int
    patched: bool
    masked: bool
    rename: tuple[tuple[str, str], ...] = ()  # Pairs of a stored name and a field's name.
    fluid_side: int = 1  # The stored distance's sign in the fluid, where a shot does not show it.
    side_is_given: bool = False  # The user gave `fluid_side`, so no shot overrules it.
    unlabelled: bool = False  # Whether a shot may have geometry alone; its targets are then 0.
    spacing: tuple[float, ...] | None = field(default=None, compare=False)  # From the coordinates.
    # Pairs of a field and a value, which the reader subtracts before it rounds to float32.
    offsets: tuple[tuple[str, float], ...] = ()
    walls: str = field(default="", compare=False)  # Stored as a "distance" or a "mask", if known.
    # Revision 2 reads coordinates of more names, and anti-aliased masks. A run keeps its own.
    reading_revision: int = 1
    # The targets of one number per shot, such as Nu. They are the last of `targets`. In a sample,
    # each is a channel that has its value in every fluid cell.
    numbers: tuple[str, ...] = ()
    has_time: bool = False  # Whether the shots are trajectories. `Reader` then sees one frame.
    periodic: Periodic = ()
    # Whether the network is told how coarse a flow's own grid was. It then learns a coarse grid's
    # error as an effect of that number, and predicts with 0.
    marks_coarse: bool = False

    @property
    def fields(self) -> tuple[str, ...]:
        """The targets that have a value of their own in each cell."""
        return self.targets[: len(self.targets) - len(self.numbers)]

    @property
    def quantities(self) -> list[Quantity]:
        return quantities(self.targets, self.numbers)

    @property
    def dim(self) -> int:
        return len(self.grid)

    @property
    def stored_level(self) -> int | None:
        """The finest level as `ShotFile.find` takes it: None in the plain layout."""
        return self.levels - 1 if self.patched else None

    @property
    def given(self) -> tuple[str, ...]:
        """The fields that a prediction needs: the inputs, and the distance for the mask."""
        return (*self.inputs, SDF) if self.masked and SDF not in self.inputs else self.inputs

    def offset(self, name: str) -> float:
        return dict(self.offsets).get(name, 0.0)

    def fluid_cells(self, sample: Mapping[str, Array]) -> Array:
        """Which cells of a sample's finest level are fluid."""
        return np.asarray(sample[f"fluid{self.levels - 1}"][0]).view(bool)

    def restored(self, name: str, values: Array, fluid: Array | bool = True) -> Array:
        """A field as the reader gives it, with its offset again; in float64 if it has one."""
        offset = self.offset(name)
        return np.where(fluid, values.astype(np.float64) + offset, 0) if offset else values

    def level_grid(self, level: int) -> tuple[int, ...]:
        return tuple(-(-cells // 2 ** (self.levels - 1 - level)) for cells in self.grid)

    def sample_arrays(self) -> dict[str, tuple[tuple[int, ...], type]]:
        """The shape and type of each array of a sample."""
        arrays: dict[str, tuple[tuple[int, ...], type]] = {
            "given": ((len(self.given), *self.grid), np.float32)
        }
        for level in range(self.levels):
            grid = self.level_grid(level)
            arrays[f"targets{level}"] = ((len(self.targets), *grid), np.float32)
            arrays[f"fluid{level}"] = ((1, *grid), np.uint8)
        return arrays | ({LABELLED: ((1,), np.uint8)} if self.unlabelled else {})

    def sample_bytes(self) -> int:
        arrays = self.sample_arrays().values()
        return sum(int(np.prod(shape)) * np.dtype(kind).itemsize for shape, kind in arrays)


def derived_levels(grid: tuple[int, ...]) -> int:
    """How many levels a plain grid is given."""
    possible = (min(grid) // _SMALLEST_COARSE_SIDE).bit_length()
    return max(1, min(_MOST_DERIVED_LEVELS, possible))


def grid_text(grid: tuple[int, ...]) -> str:
    return " x ".join(map(str, grid))
