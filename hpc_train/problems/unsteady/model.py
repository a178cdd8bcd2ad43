"""A step in time on a grid, by any of the grid networks."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn

from hpc_train.datasets.layout import SDF
from hpc_train.datasets.loader import Batch
from hpc_train.models.choice import make_network
from hpc_train.models.network import NetworkSpec
from hpc_train.models.spectral import Spectral
from hpc_train.problems.rollouts.model import StepModel
from hpc_train.problems.rollouts.scaling import StateScaling
from hpc_train.problems.rollouts.space import LIVE, Case
from hpc_train.problems.trust.ranges import Range
from hpc_train.problems.trust.traits import Traits
from hpc_train.problems.unsteady.encoding import INPUTS, GridEncoding
from hpc_train.problems.unsteady.options import UnsteadyOptions
from hpc_train.problems.unsteady.traits import BODY, traits_of

_WALL_WIDTHS = (1.0, 6.0)  # In cells: of the smoothed steps across the wall.
_BODY_SLACK = 0.15  # Of a measure's range. Random bodies' sizes have long tails.


class GridModel(StepModel):
    input_means: Tensor
    input_gains: Tensor

    def __init__(self, encoding: GridEncoding, scaling: StateScaling, options: UnsteadyOptions):
        layout = encoding.layout
        super().__init__(scaling, layout.dim)
        self.encoding, count = encoding, len(layout.inputs)
        self._widths = [width * encoding.cell for width in _WALL_WIDTHS if SDF in layout.inputs]
        constants = {
            "input_means": [a - b for a, b in zip(encoding.means, encoding.centres, strict=True)],
            "input_gains": [1 / own if own else 0.0 for own in encoding.deviations],
        }
        for name, values in constants.items():
            column = torch.tensor(values[:count]).view(count, *[1] * layout.dim)
            self.register_buffer(name, column, persistent=False)
        self.is_anchored = bool(options.anchor)
        states = ((options.history or 1) + self.is_anchored) * len(layout.targets)
        spec = NetworkSpec(
            states + count + len(self._widths) + layout.masked,
            len(layout.targets),
            layout.grid,
            layout.levels,
            options.padding_mode,
            options.dropout,
            options.network_revision,
            layout.periodic,
        )
        if options.model_name == "Spectral":
            arguments = encoding.network.spectral_arguments | (options.model_args or {})
            options = options.updated({"model_args": arguments})
        self.network = make_network(spec, options)

    def prepare(self, case: Batch) -> Batch:
        layout, given = self.encoding.layout, case[INPUTS]
        fields = [(given[:, : len(layout.inputs)] - self.input_means) * self.input_gains]
        for width in self._widths:
            fields.append(torch.tanh(given.narrow(1, layout.given.index(SDF), 1) / width))
        if layout.masked:
            fields.append((~case[LIVE]).float())
        return {LIVE: case[LIVE], INPUTS: torch.cat(fields, 1)}

    def with_anchor(self, prepared: Batch, frame: Tensor) -> Batch:
        if not self.is_anchored:
            return prepared
        return prepared | {INPUTS: torch.cat([prepared[INPUTS], frame], 1)}

    def change(self, history: Sequence[Tensor], prepared: Batch) -> Tensor:
        """The state relaxes to the network's output, on the flow's own time scale.

        Otherwise a pattern that the network cannot see would never fade, and a steady error of one
        step would pile up until the rollout blows up.
        """
        output: Tensor = self.network(torch.cat([*history, prepared[INPUTS]], 1))
        return output - history[0]

    def fixed_weights(self) -> AbstractContextManager[None]:
        if isinstance(self.network, Spectral):
            return self.network.keeping_filters()
        return super().fixed_weights()

    def traits(self, case: Case) -> Traits:
        batch = {n: torch.tensor(own, device=self.peaks.device)[None] for n, own in case.items()}
        return traits_of(self.encoding, case, self.prepare(batch)[INPUTS][0])

    def range_of(self, measure: str, seen: Sequence[float]) -> Range:
        if measure.startswith(BODY):
            return Range.of(seen, _BODY_SLACK, margin=max(self.encoding.frame.spacing))
        return Range.of(seen)

    def blocks(self) -> Mapping[str, Sequence[nn.Parameter]]:
        return self.network.blocks()

    def compilable(self) -> Sequence[nn.Module]:
        return self.network.compilable()
