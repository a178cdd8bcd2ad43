"""AMR-Net from revision 4 on: a generator for the whole domain, and refiners for some patches."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from hpc_train.geometry.grids import Periodic
from hpc_train.models.adaptive.doubling import Doubling
from hpc_train.models.adaptive.first_guess import FirstGuess, GuessSettings
from hpc_train.models.adaptive.patches import Cells
from hpc_train.models.adaptive.plan import Plan
from hpc_train.models.adaptive.refiner import Refiner, size_of
from hpc_train.models.adaptive.wall_correction import WallCorrection
from hpc_train.models.amr_net import GlobalGenerator
from hpc_train.models.blocks import channels_last, mark_output, start_at_zero
from hpc_train.models.network import Network, NetworkSpec, parameters_of, pooled

_GENERATOR_WIDTHS = (32, 48)
_REFINER_WIDTH, _FINEST_WIDTH = 24, 16
_STEM_SIDE = 8  # The generator reads up to this many input cells per side of a feature cell.
_GUESS_GAIN = 3.0  # Brings the guess, as an input, to about the size of the others.
# To estimate a pass's memory: it holds this many copies of the fields and of each feature.
_LIVE_FIELDS, _LIVE_MAPS = 12, 12


@dataclass(frozen=True)
class Adaptation:
    """What the adaptive network is told of its flows."""

    shares: Sequence[float]  # Of the domain that each refiner covers, from coarse to fine.
    shifted: Periodic = ()  # The axes along which a shifted geometry has the shifted flow.
    guess: GuessSettings | None = None
    # Of a plane velocity: the output of each axis's component, and the stream's speed in its unit.
    velocity: Sequence[tuple[int, float]] = ()


class AdaptiveAMRNet(Network):
    """Each level interpolates its parent's prediction, and corrects that in its own patches."""

    guess_to_outputs: Tensor
    places: Tensor

    def __init__(
        self, spec: NetworkSpec, plan: Plan, adaptation: Adaptation, chunk_bytes: float
    ) -> None:
        super().__init__()
        dim, stride = len(spec.grid), plan.stride
        spec = wrapping(spec, adaptation.shifted)
        self.levels, self.chunk_bytes = range(spec.levels), chunk_bytes
        self._spec, self._stride, self._grid = spec, stride, spec.padded_grid(stride)
        self._input_cell = max(1, stride // _STEM_SIDE)
        make, sides, width = spec.make, self._grid.sides, _GENERATOR_WIDTHS[0]

        def grid(cell: int) -> tuple[int, ...]:
            return tuple(side // cell for side in sides)

        self.generator = GlobalGenerator(
            replace(spec, grid=grid(self._input_cell)),
            stride // self._input_cell,
            _GENERATOR_WIDTHS,
            deep=True,
            short=True,
            shifted=adaptation.shifted,
        )
        # Where level 0 is as coarse as the generator's features, it has a head of its own.
        factors = (1, 2) if spec.cell(0) == stride else (2,)
        self.heads = nn.ModuleList(make.pixel_shuffle(width, spec.outputs, n) for n in factors)
        mark_output(start_at_zero(self.heads))
        # It is there without a guess too, so that the weights of any two runs have one shape.
        self.guess_stem = make.block_conv(dim, width, 4) if adaptation.velocity else None
        self.to(memory_format=channels_last(dim))  # type: ignore[call-overload]
        self.first_guess = self.wall = None
        if self.guess_stem:
            self.wall = WallCorrection(grid(stride // 4), min(2, stride // 4))
        if adaptation.guess and self.guess_stem:
            rows, columns = grid(stride // 4)
            self.first_guess = FirstGuess(adaptation.guess, (rows, columns))
            self.register_buffer(
                "guess_to_outputs", torch.zeros(spec.outputs, dim), persistent=False
            )
            self.scale_guess(adaptation.velocity)
        elif self.guess_stem:
            for unused in self._guessing():
                unused.requires_grad_(False)

        places = torch.cartesian_prod(*map(torch.arange, grid(stride)))
        self.register_buffer("places", places[None], persistent=False)
        self.refiners = nn.ModuleList()
        self.shares: list[float] = []  # Of the domain, that each refiner covers.
        candidates = len(places)
        features = candidates * sum(_GENERATOR_WIDTHS) * 3
        for side, share in zip(plan.patch_sides, adaptation.shares, strict=True):
            count = min(candidates, math.ceil(share * math.prod(grid(side))))
            self.shares.append(round(count / math.prod(grid(side)), 3))
            own = _FINEST_WIDTH if side == plan.patch_sides[-1] else _REFINER_WIDTH
            self.refiners.append(Refiner(spec, sides, side, count, (width, own)))
            width, candidates = own, count * 2**dim
            features += candidates * own
        cells = (stride, *(side // 2 for side in plan.patch_sides))
        self.doublings = nn.ModuleList(Doubling(grid(cell), spec.periodic) for cell in cells)
        fields = math.prod(sides) * (_LIVE_FIELDS * spec.outputs + 2 * spec.inputs)
        self._sample_bytes = 4 * (fields + _LIVE_MAPS * features)

    def by_level(
        self, inputs: Tensor, distance: Tensor | None = None, stream: Tensor | None = None
    ) -> Iterator[Tensor]:
        """`distance` is to the wall, in cells. `stream` is as for `FirstGuess`."""
        stride, grid, coarsest = self._stride, self._grid, self._spec.cell(0)
        inputs_by_cell = _pyramid(grid.pad(inputs), self._input_cell)
        distances = {} if distance is None else _pyramid(grid.pad(distance), stride)
        guess = added = None
        if self.first_guess and self.guess_stem and self.wall:
            cell = stride // 4
            correction = partial(self.wall, distances[max(1, cell // 2)] / cell)
            flow = self.first_guess(distances[cell] / cell, stream, correction)
            added = self.guess_stem(flow.contiguous(memory_format=channels_last(2)) * _GUESS_GAIN)
            guess = (self.guess_to_outputs[:, :, None, None] * flow[:, None]).sum(2)
        features = self.generator(inputs_by_cell[self._input_cell], added)

        *coarse_head, head = self.heads
        field = head(features).float().contiguous()
        if coarse_head:
            coarse = coarse_head[0](features).float().contiguous()
            yield grid.crop(coarse if guess is None else coarse + pooled(guess, 4), stride)
            field = field + self.doublings[0](coarse)
        finer = self.doublings[1](field)
        if guess is not None:
            field, finer = field + pooled(guess, 2), finer + guess
        if stride // 2 <= coarsest:
            yield grid.crop(field, stride // 2)

        # What cells of twice the size would miss estimates what these cells miss.
        missed = field - self.doublings[0](pooled(field, 2))
        detail = pooled(size_of(missed, 1)[:, None], 2).flatten(1)
        places = self.places.expand(detail.shape[0], -1, -1)
        rows = features.movedim(1, -1).flatten(1, -2)
        cells = Cells(rows, places, torch.ones_like(detail), detail)
        for depth, refiner in enumerate(self.refiners):
            assert isinstance(refiner, Refiner)
            own, side = inputs_by_cell[refiner.input_cell], refiner.patch_side
            finer = self.doublings[1 + depth](field) if depth else finer
            cells, field = refiner(cells, own, distances.get(side), finer)
            if side // 4 <= coarsest:
                yield grid.crop(field, side // 4)

    def scale_guess(self, velocity: Sequence[tuple[int, float]]) -> None:
        """`velocity` is as in `Adaptation`."""
        for axis, (output, speed) in enumerate(velocity if self.first_guess else ()):
            self.guess_to_outputs[output, axis] = speed

    def refined_cells(self, refiner: Refiner, cells: Cells, cell: int) -> Tensor:
        """The presence of a refiner's `cells` on the grid of `cell`, which a patch must hold."""
        own = refiner.patch_side // 2
        found = cells.presence.new_zeros(len(cells.places), *(n // own for n in self._grid.sides))
        samples = torch.arange(len(found), device=found.device)[:, None]
        found[samples, *cells.places.unbind(-1)] = cells.presence
        found = pooled(found[:, None], 2)
        enlarged = nn.functional.interpolate(found, scale_factor=refiner.patch_side // cell)
        return self._grid.crop(enlarged, cell)[:, 0]

    def blocks(self) -> dict[str, list[nn.Parameter]]:
        first = [self.generator, *(self._guessing() if self.first_guess else ())]
        predicting = [*self.heads, *self.refiners]
        spare = len(predicting) - len(self.levels) + 1  # Level 0 has all that are as coarse.
        groups = [[*first, *predicting[:spare]], *([own] for own in predicting[spare:])]
        return {f"level{level}": parameters_of(*own) for level, own in enumerate(groups)}

    def _guessing(self) -> list[nn.Module]:
        return [own for own in (self.guess_stem, self.wall) if own]

    def compilable(self) -> list[nn.Module]:
        return [self.generator, *self.refiners]

    def largest_pass(self) -> int:
        return max(1, int(self.chunk_bytes / self._sample_bytes))

    def bottleneck(self) -> nn.Module:
        return self.generator.bottom


def wrapping(spec: NetworkSpec, shifted: Periodic) -> NetworkSpec:
    """The network wraps round a shifted axis too, which makes it alike everywhere along that."""
    if not any(shifted):
        return spec
    stated = spec.periodic or [False] * len(shifted)
    return replace(spec, periodic=tuple(a or b for a, b in zip(stated, shifted, strict=True)))


def _pyramid(field: Tensor, coarsest: int) -> dict[int, Tensor]:
    """The field's means on cells of 1, 2, 4 and so on, by that size."""
    found = {1: field}
    while (cell := max(found)) < coarsest:
        found[2 * cell] = pooled(found[cell], 2)
    return found
