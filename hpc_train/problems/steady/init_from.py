"""What `init_from` must mind in a flow model: it stores the scaling of its fields as buffers."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from hpc_train.config.plugins import is_plugin
from hpc_train.datasets.layout import Layout
from hpc_train.datasets.statistics import Statistics
from hpc_train.problems.steady.model import Surrogate
from hpc_train.problems.steady.options import SteadyOptions
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.util.errors import InputError

Scaling = Mapping[str, tuple[float, float]]  # Each field's offset and unit.
_FAR_SHIFT, _FAR_FACTOR = 3, 5  # In inherited units, and between two units.


def inherit(
    source: Checkpoint, model: Surrogate, options: SteadyOptions
) -> tuple[Mapping[str, Any], set[str]]:
    """The scaling of other fields, or of another preprocessing, is not loaded."""
    revision = source.options["network_revision"]
    is_fast_network = options.preset == "fast" and not is_plugin(options.model_name)
    if is_fast_network and revision != options.network_revision:
        # Weights of the same shape have another meaning there.
        raise InputError(f"init_from: {source.path} needs --network_revision {revision}.")
    layout = source.read("layout", Layout) if "layout" in source.entries else None
    prefixes: tuple[str, ...] = ()
    if layout is None or layout.inputs != model.layout.inputs:
        prefixes += ("input_",)
    if layout is None or layout.targets != model.layout.targets:
        prefixes += ("target_", "output_")
    if any(source.options[name] != getattr(options, name) for name in ("preprocess_type", "scale")):
        prefixes += ("input_", "target_")
    weights = model.rebased(source.weights, layout) if layout else source.weights
    return weights, {key for key in weights if key.startswith(prefixes)}


def scaling(model: Surrogate) -> Scaling:
    layout = model.layout
    offsets = torch.cat([model.input_offset, model.output_offset]).flatten().tolist()
    units = torch.cat([model.input_unit, model.output_unit]).flatten().tolist()
    fields = zip(layout.inputs + layout.targets, offsets, units, strict=True)
    return {name: (offset + layout.offset(name), unit) for name, offset, unit in fields}


def scaling_warnings(own: Scaling, model: Surrogate, statistics: Statistics) -> Iterator[str]:
    """For each field whose `own` scaling is far from the one that `model` has inherited."""
    for name, (offset, unit) in scaling(model).items():
        own_offset, own_unit = own[name]
        low, high = (statistics.fields[name][end] for end in ("low", "high"))
        is_shifted = abs(own_offset - offset) > _FAR_SHIFT * unit
        is_rescaled = high > low and not unit / _FAR_FACTOR <= own_unit <= unit * _FAR_FACTOR
        if is_shifted or is_rescaled:
            yield (
                f"Warning: {name} is {low:.6g} to {high:.6g} here, far from the scaling that "
                f"init_from brings along: an offset of {offset:.6g} and a unit of {unit:.3g}, "
                f"where these data would have {own_offset:.6g} and {own_unit:.3g}. The run may "
                "learn badly. Convert the data to the earlier run's units, or load blocks without "
                "the scaling, as in --init_from RUN:BLOCK."
            )
