"""A network with all that it needs to map physical fields to physical fields."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from hpc_train.config.options import Options
from hpc_train.data.layout import SDF, Layout
from hpc_train.data.statistics import Statistics
from hpc_train.models.choice import make_network
from hpc_train.models.network import Shape

# Widths, in cells, of the smoothed steps across the wall that the network gets beside the SDF.
_WALL_WIDTHS = (1.0, 6.0)
_REACH = 1.25  # Of a bounded output, in training ranges.


class Surrogate(nn.Module):
    """Takes `(batch, layout.given, ...)`, and gives `(batch, layout.targets, ...)`."""

    input_offset: Tensor
    input_unit: Tensor
    target_offset: Tensor
    target_unit: Tensor
    target_spread: Tensor
    output_offset: Tensor
    output_unit: Tensor

    def __init__(self, layout: Layout, statistics: Statistics, options: Options) -> None:
        super().__init__()
        self.layout = layout
        self._wall_widths = [w * statistics.cell for w in _WALL_WIDTHS if SDF in layout.inputs]
        for role, names in (("input", layout.inputs), ("target", layout.targets)):
            pairs = [statistics.scaling(n, options.preprocess_type, options.scale) for n in names]
            self._constant(f"{role}_offset", [offset for offset, _ in pairs])
            self._constant(f"{role}_unit", [unit for _, unit in pairs])
        shape = Shape(
            len(layout.inputs) + len(self._wall_widths),
            len(layout.targets),
            layout.grid,
            layout.levels,
            options.padding_mode,
            options.dropout,
            options.network_revision,
        )
        self.network = make_network(shape, options)
        fields = [statistics.fields[name] for name in layout.targets]
        self._constant("target_spread", [field["std"] for field in fields])
        if self.network.bounded:  # A tanh must reach the data, whatever the preprocessing.
            self._constant("output_offset", [(f["high"] + f["low"]) / 2 for f in fields])
            self._constant("output_unit", [(f["high"] - f["low"]) * _REACH / 2 for f in fields])
        else:  # A head that starts at zero starts at the training mean.
            self._constant("output_offset", [field["mean"] for field in fields])
            self._constant("output_unit", [field["std"] for field in fields])

    def by_level(self, given: Tensor) -> Iterator[Tensor]:
        """Each level's prediction in physical units, coarsest first and not yet masked."""
        for output in self.network.by_level(self._features(given)):
            yield torch.addcmul(self.output_offset, output, self.output_unit)

    def forward(self, given: Tensor) -> Tensor:
        *_, finest = self.by_level(given)
        return torch.where(self._distance(given) > 0, finest, 0) if self.layout.masked else finest

    def _features(self, given: Tensor) -> Tensor:
        scaled = (given[:, : len(self.layout.inputs)] - self.input_offset) / self.input_unit
        walls = [torch.tanh(self._distance(given) / width) for width in self._wall_widths]
        return torch.cat([scaled, *walls], dim=1)

    def _distance(self, given: Tensor) -> Tensor:
        return given.narrow(1, self.layout.given.index(SDF), 1)

    def _constant(self, name: str, per_field: list[float]) -> None:
        values = torch.tensor(per_field, dtype=torch.float32)
        self.register_buffer(name, values.view(-1, *[1] * self.layout.dim))
