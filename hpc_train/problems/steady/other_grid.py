"""Answering on another grid of a run's domain. The network always runs on the run's own grid."""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from hpc_train.datasets.layout import SDF, Layout, grid_text
from hpc_train.datasets.regridding import Regridding
from hpc_train.datasets.shot_file import MIN_SIDE
from hpc_train.datasets.statistics import Statistics
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Grid
from hpc_train.geometry.resampling import Values
from hpc_train.geometry.same_domain import OtherDomainError, PlacedGrid, match
from hpc_train.problems.engine.running import run_model
from hpc_train.problems.steady.model import Surrogate
from hpc_train.util.errors import InputError

MOST_CELLS = 2**25  # Of a grid that is asked for by its size.
UNCONFIRMED = (
    "It is taken to cover the run's whole domain. Neither coordinates nor an SDF in a unit of "
    "length show that it does."
)


@dataclass(frozen=True)
class RunGrid:
    """What a checkpoint records of its grid."""

    layout: Layout
    statistics: Statistics
    frame: Frame

    @property
    def placed(self) -> PlacedGrid:
        steps = tuple(self.statistics.spacing) if self.layout.masked else ()
        if not self.frame.is_located:
            return PlacedGrid(self.layout.grid, sdf_steps=steps)
        return PlacedGrid(self.layout.grid, self.frame.origin, self.frame.spacing, steps)

    def other(self, placed: PlacedGrid, *, is_stated: bool = False) -> "OtherGrid":
        """Raises `OtherDomainError`."""
        found = match(self.placed, placed, self.layout.periodic, is_stated=is_stated)
        return OtherGrid(
            self, *Regridding.both_ways(self.layout, self.placed, found), found.is_confirmed
        )

    def asked(self, cells: Sequence[int], subject: str) -> "OtherGrid | None":
        """For a size that the user gave in `subject`. None if it is the run's own."""
        own = self.layout.grid
        try:
            grid = tuple(map(operator.index, cells))
        except TypeError:
            raise InputError(f"{subject} is a whole number for each axis, such as {own}.") from None
        if grid == own:
            return None
        if min(grid, default=0) < MIN_SIDE or math.prod(grid) > MOST_CELLS:
            raise InputError(
                f"{subject} needs at least {MIN_SIDE} cells per side, and at most "
                f"{MOST_CELLS:,} in all."
            )
        try:
            if len(grid) != len(own):
                raise OtherDomainError(f"the run is {len(own)}-D")
            return self.other(PlacedGrid(grid), is_stated=True)
        except OtherDomainError as error:
            double = tuple(2 * side for side in own)
            example = "x".join(map(str, double[::-1])) if subject.startswith("--") else double
            raise InputError(
                f"{subject}: {error}. Only the resolution can change, so give a multiple of the "
                f"run's grid, such as {example}."
            ) from None


@dataclass(frozen=True)
class OtherGrid:
    run: RunGrid
    to_run: Regridding
    from_run: Regridding
    is_confirmed: bool

    @property
    def grid(self) -> Grid:
        return self.from_run.resampling.target

    @property
    def layout(self) -> Layout:
        return replace(self.run.layout, grid=self.grid)

    @property
    def frame(self) -> Frame:
        """Its cells in the run's coordinates."""
        frame, cells = self.run.frame, self.from_run.resampling
        origin = np.add(frame.origin, np.multiply(cells.starts, frame.spacing)).tolist()
        spacing = np.multiply(cells.steps, frame.spacing).tolist()
        return replace(frame, origin=tuple(origin), spacing=tuple(spacing))

    @property
    def statistics(self) -> Statistics:
        """The run's, with the cell sizes and the mean fields of this grid."""
        own, cells = self.run.statistics, self.from_run.resampling
        factors = [step * self.from_run.sdf_scale for step in cells.steps]
        return replace(
            own,
            cell=own.cell * factors[-1],
            spacing=[step * factor for step, factor in zip(own.spacing, factors, strict=True)],
            mean_field=cells.smooth(own.mean_field),
            fluid_mean=None if own.fluid_mean is None else cells.smooth(own.fluid_mean),
        )

    def in_run_unit(self) -> Self:
        """The same cells, for an SDF in the unit of the run's."""
        cell = self.to_run.cell * self.to_run.sdf_scale
        return replace(
            self,
            to_run=replace(self.to_run, sdf_scale=1.0, cell=cell),
            from_run=replace(self.from_run, sdf_scale=1.0),
        )

    def describe(self) -> str:
        return (
            f"The network runs on its own {grid_text(self.run.layout.grid)} cells, and its "
            f"prediction is carried to {grid_text(self.grid)}."
        )

    def carried(
        self, found: Mapping[str, Values], sdf: Values | None, new_sdf: Values | None
    ) -> dict[str, Values]:
        """A prediction on the run's grid, on this one. It may have an ensemble's `_std` too."""
        names, regridding = self.run.layout.fields, self.from_run
        fields = regridding.fields({name: found[name] for name in names}, sdf, new_sdf)
        spreads = {name: found[f"{name}_std"] for name in names if f"{name}_std" in found}
        spreads = regridding.fields(spreads, sdf, new_sdf)
        return {**found, **fields, **{f"{n}_std": own.clip(min=0) for n, own in spreads.items()}}


class RegriddedSurrogate(nn.Module):
    """Stands in for a `Surrogate` in inference. `layout` is of the data, on the `other` grid."""

    def __init__(self, model: Surrogate, other: OtherGrid, layout: Layout) -> None:
        super().__init__()
        self.model, self.other, self.layout = model, other, layout
        self.network = _FinestLevelOnly(model.network, layout.levels - 1)

    def __getattr__(self, name: str) -> Any:
        """Scalings and masks do not depend on the grid, so they are the model's."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(super().__getattr__("model"), name)

    def load_state_dict(self, *arguments: Any, **keywords: Any) -> Any:
        return self.model.load_state_dict(*arguments, **keywords)

    def forward(self, given: Tensor) -> Tensor:
        layout, model = self.layout, self.model
        theirs = dict(zip(layout.given, given.unbind(1), strict=True))
        own = self.other.to_run.inputs(theirs)
        found = model.by_name(model(torch.stack(list(own.values()), 1)))
        found = self.other.carried(found, own.get(SDF), theirs.get(SDF))
        for name in layout.numbers:
            found[name] = found[name].view(-1, *[1] * layout.dim).expand(-1, *layout.grid)
        return torch.stack([found[name] for name in layout.targets], 1)

    def by_level(self, given: Tensor, coarseness: Tensor | None = None) -> Iterator[Tensor]:
        """The finest level alone, less the layout's offsets. It is always the best prediction."""
        flow = zip(self.layout.targets, self(given).unbind(1), strict=True)
        yield torch.stack([(own - self.layout.offset(name)).float() for name, own in flow], 1)


class _FinestLevelOnly:
    """A network as the task sees it on another grid, to which its coarser levels do not belong."""

    def __init__(self, network: nn.Module, finest: int) -> None:
        self._network, self.levels = network, (finest,)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._network, name)


class RegriddedFields(nn.Module):
    """A predictor's model, from inputs by name to targets by name, on the `other` grid."""

    def __init__(self, model: nn.Module, other: OtherGrid) -> None:
        super().__init__()
        self.model, self._other = model, other

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        own = self._other.to_run.inputs(batch)
        return self._other.carried(run_model(self.model, own), own.get(SDF), batch.get(SDF))
