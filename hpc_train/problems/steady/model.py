"""A network with the scaling of its inputs and outputs, so that it works in physical units."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.statistics import Statistics
from hpc_train.models.adaptive.network import AdaptiveAMRNet
from hpc_train.models.choice import make_network
from hpc_train.models.network import Network, NetworkSpec
from hpc_train.problems.steady.adaptation import adaptation_of, plan_of, stream_in_units
from hpc_train.problems.steady.inflow import Inflow
from hpc_train.problems.steady.options import SteadyOptions

# Widths, in cells, of the smoothed steps across the wall that the network gets beside the SDF.
WALL_WIDTHS = (1.0, 6.0)
_FAR_STRIDES = 3  # The adaptive network gets a third step, this wide, in place of the SDF.
_OUTPUT_RANGE = 1.25  # The range of a bounded output, over the target's training range.


class Surrogate(nn.Module):
    """Takes `(batch, layout.given, ...)`, and gives `(batch, layout.targets, ...)`.

    The reader has subtracted the layout's offsets from `given`. For other inputs, `shifted` does.
    A target of one number is the mean of its channel over the whole grid, so any network can learn
    one. It is given in every cell, also in solids.
    """

    input_offset: Tensor
    input_unit: Tensor
    target_offset: Tensor
    target_unit: Tensor
    target_spread: Tensor
    output_offset: Tensor
    output_unit: Tensor

    def __init__(self, layout: Layout, statistics: Statistics, options: SteadyOptions) -> None:
        super().__init__()
        self.layout = layout
        self._wall_widths = [w * statistics.cell for w in WALL_WIDTHS if SDF in layout.inputs]
        for role, names in (("input", layout.inputs), ("target", layout.targets)):
            pairs = [statistics.scaling(n, options.preprocess_type, options.scale) for n in names]
            self._constant(f"{role}_offset", self._less_offsets(names, [zero for zero, _ in pairs]))
            self._constant(f"{role}_unit", [unit for _, unit in pairs])
        spec = NetworkSpec(
            len(layout.inputs) + len(self._wall_widths) + int(layout.marks_coarse),
            len(layout.targets),
            layout.grid,
            layout.levels,
            options.padding_mode,
            options.dropout,
            options.network_revision,
            layout.periodic,
        )
        fields = [statistics.fields[name] for name in layout.targets]
        self.inflow, self._cell = Inflow.of(layout, statistics, options), statistics.cell
        self.network: Network
        plan = plan_of(layout, options)
        self._far_width = _FAR_STRIDES * plan.stride * statistics.cell if plan else None
        if plan:
            units = [field["std"] for field in fields]
            adaptation = adaptation_of(plan, layout, statistics, options, units)
            self.network = AdaptiveAMRNet(spec, plan, adaptation, options.chunk_memory * 1e9)
        else:
            self.network = make_network(spec, options)
        self._constant("target_spread", [field["std"] for field in fields])
        if self.network.bounded:  # A tanh must reach the data, whatever the preprocessing.
            middles = [(f["high"] + f["low"]) / 2 for f in fields]
            units = [(f["high"] - f["low"]) * _OUTPUT_RANGE / 2 for f in fields]
        else:  # A head that starts at zero starts at the training mean.
            middles, units = ([field[name] for field in fields] for name in ("mean", "std"))
        self._constant("output_offset", self._less_offsets(layout.targets, middles))
        self._constant("output_unit", units)
        if plan:
            self.register_load_state_dict_post_hook(partial(_rescale_guess, statistics))  # type: ignore[no-untyped-call]

    def by_level(self, given: Tensor, coarseness: Tensor | None = None) -> Iterator[Tensor]:
        """Each level's prediction less the layout's offsets, coarsest first and not yet masked."""
        offset, unit, inflow = self.output_offset, self.output_unit, self.inflow
        if inflow:
            offset, unit = inflow.offset_and_unit(given, offset, unit)
        if isinstance(self.network, AdaptiveAMRNet):
            distance = self._distance(given) / self._cell if self.layout.masked else None
            stream = inflow.direction(given) if inflow else None
            outputs = self.network.by_level(self._features(given, coarseness), distance, stream)
        else:
            outputs = self.network.by_level(self._features(given, coarseness))
        for output in outputs:
            if self.layout.numbers:
                fields, numbers = self._apart(output)
                means = numbers.mean(tuple(range(2, output.dim())), keepdim=True)
                output = torch.cat([fields, means.expand_as(numbers)], 1)
            yield torch.addcmul(offset, output, unit)

    def forward(self, given: Tensor) -> Tensor:
        """In physical units, and fields are 0 in solids. It is float64 with any target's offset."""
        *_, flow = self.by_level(given)
        if any(offsets := [self.layout.offset(name) for name in self.layout.targets]):
            fields = zip(flow.double().unbind(1), offsets, strict=True)
            flow = torch.stack([field + offset for field, offset in fields], 1)
        return self.masked_targets(flow, given)

    def masked_targets(self, flow: Tensor, given: Tensor) -> Tensor:
        if not self.layout.numbers:
            return self.masked(flow, given)
        fields, numbers = self._apart(flow)
        return torch.cat([self.masked(fields, given), numbers], 1) if self.layout.fields else flow

    def by_name(self, flow: Tensor) -> dict[str, Tensor]:
        """The fields on `(batch, ...)`, and the targets of one number on `(batch,)`."""
        found = dict(zip(self.layout.targets, flow.unbind(1), strict=True))
        return found | {name: found[name].flatten(1)[:, 0] for name in self.layout.numbers}

    def _apart(self, flow: Tensor) -> tuple[Tensor, Tensor]:
        count = len(self.layout.fields)
        return flow[:, :count], flow[:, count:]

    def masked(self, fields: Tensor, given: Tensor) -> Tensor:
        return torch.where(self._distance(given) > 0, fields, 0) if self.layout.masked else fields

    def shifted(self, physical: Tensor) -> Tensor:
        """`given` from physical values. As in the reader, a 0 in a solid stands for no value."""
        if not any(offsets := [self.layout.offset(name) for name in self.layout.given]):
            return physical.float()
        fields = zip(physical.unbind(1), offsets, strict=True)
        given = torch.stack([field - offset for field, offset in fields], 1)
        return torch.where(physical == 0, self.masked(given, physical), given).float()

    def scaling(self) -> dict[str, tuple[float, float]]:
        """The physical offset and unit of each input and output."""
        offsets = torch.cat([self.input_offset, self.output_offset]).flatten().tolist()
        units = torch.cat([self.input_unit, self.output_unit]).flatten().tolist()
        fields = zip(self.layout.inputs + self.layout.targets, offsets, units, strict=True)
        return {name: (offset + self.layout.offset(name), unit) for name, offset, unit in fields}

    def rebased(self, weights: Mapping[str, Any], theirs: Layout) -> dict[str, Any]:
        """Another run's weights, with their scaling relative to this layout's offsets."""
        layout, found = self.layout, dict(weights)
        for key, own, other in (
            ("input_offset", layout.inputs, theirs.inputs),
            ("target_offset", layout.targets, theirs.targets),
            ("output_offset", layout.targets, theirs.targets),
        ):
            if own == other and key in found:
                stored = zip(own, found[key].flatten().tolist(), strict=True)
                values = self._less_offsets(own, [v + theirs.offset(name) for name, v in stored])
                found[key] = found[key].new_tensor(values).view_as(found[key])
        return found

    def _less_offsets(self, names: tuple[str, ...], values: list[float]) -> list[float]:
        return [value - self.layout.offset(name) for name, value in zip(names, values, strict=True)]

    def _features(self, given: Tensor, coarseness: Tensor | None) -> Tensor:
        scaled = (given[:, : len(self.layout.inputs)] - self.input_offset) / self.input_unit
        scaled = self.inflow.inputs(scaled, given) if self.inflow else scaled
        walls = [torch.tanh(self._distance(given) / width) for width in self._wall_widths]
        if walls and self._far_width:
            # These vanish far from walls, so they depend on nothing but the nearby geometry.
            others, at = list(scaled.split(1, 1)), self.layout.inputs.index(SDF)
            others[at] = torch.tanh(self._distance(given) / self._far_width) - 1
            scaled, walls = torch.cat(others, 1), [own - 1 for own in walls]
        if self.layout.marks_coarse:
            zeros = torch.zeros_like(scaled[:, :1])
            walls.append(zeros if coarseness is None else zeros + 2 * coarseness)
        return torch.cat([scaled, *walls], dim=1)

    def _distance(self, given: Tensor) -> Tensor:
        return given.narrow(1, self.layout.given.index(SDF), 1)

    def _constant(self, name: str, per_field: list[float]) -> None:
        values = torch.tensor(per_field, dtype=torch.float32)
        self.register_buffer(name, values.view(-1, *[1] * self.layout.dim))


def _rescale_guess(statistics: Statistics, model: Surrogate, _: object) -> None:
    """Loaded weights may bring another run's units, and the first guess must keep its size."""
    assert isinstance(model.network, AdaptiveAMRNet)
    own = [statistics.fields[name]["std"] for name in model.layout.targets]
    loaded = model.output_unit.flatten()
    # A run's own units stay unrounded, as in a new model, so that it resumes exactly.
    units = [a if b == loaded.new_tensor(a) else float(b) for a, b in zip(own, loaded, strict=True)]
    model.network.scale_guess(stream_in_units(model.layout, statistics, units))
