"""Starting from the weights of other runs."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from hpc_train.config.plugins import is_plugin
from hpc_train.datasets.layout import Layout
from hpc_train.distributed.communicator import Communicator
from hpc_train.problems.steady.model import Surrogate
from hpc_train.training.checkpoint import load_checkpoint
from hpc_train.training.task import Task
from hpc_train.training.weights import stored_weights
from hpc_train.util.errors import InputError

_SHOWN = 8
_FAR_SHIFT, _FAR_FACTOR = 3, 5  # In inherited units, and between two units.
_PREPROCESSING = ("preprocess_type", "scale")
# The buffers of a flow model that hold the scaling of these fields.
_SCALING = {"inputs": ("input_",), "targets": ("target_", "output_")}


def load_weights(
    task: Task, sources: Sequence[str], facts: Mapping[str, Any], comm: Communicator
) -> list[str]:
    """Each source is a run or a checkpoint, with `:block` for one block of it. Later ones win.

    Returns what to tell the user.
    """
    own, lines = stored_weights(task.model), []
    loaded: set[str] = set()
    fresh = _scaling(task.model)
    for source in sources:
        place, _, block = source.rpartition(":")
        if block not in task.blocks():
            place, block = source, ""
        comm.on_root(partial(_require, Path(place), task))
        saved = load_checkpoint(Path(place), "best", comm)
        path = saved.path
        with comm.checking():
            _refuse_another_revision(saved.options, facts["config"], path)
        wanted = _keys_of(task, block) if block else set(own)
        for role, prefixes in _SCALING.items():
            if saved.entries.get("layout", {}).get(role) != facts.get("layout", {}).get(role):
                wanted = {key for key in wanted if not key.startswith(prefixes)}
        if any(saved.options[name] != facts["config"][name] for name in _PREPROCESSING):
            wanted = {key for key in wanted if not key.startswith(("input_", "target_"))}
        theirs = saved.weights
        if isinstance(task.model, Surrogate) and "layout" in saved.entries:
            theirs = task.model.rebased(theirs, saved.read("layout", Layout))
        fitting = {k: v for k, v in theirs.items() if k in wanted and _fits(v, own[k])}
        with comm.checking():
            if not fitting.keys() & dict(task.model.named_parameters()).keys():
                raise InputError(f"init_from: none of the weights in {path} fit this model.")
        task.model.load_state_dict(fitting, strict=False)
        loaded |= fitting.keys()
        lines.append(f"Loaded {len(fitting)} of the model's {len(own)} tensors from {path}.")
        lines += _listed("Of another shape there", (theirs.keys() & wanted) - fitting.keys())
        lines += _listed("There, but not in this model", theirs.keys() - own.keys())
    lines += _listed("Left as initialised", own.keys() - loaded)
    return lines + list(_misfits(fresh, _scaling(task.model), facts))


def _scaling(model: nn.Module) -> dict[str, tuple[float, float]]:
    """The offset and the unit with which a flow model takes or gives each field."""
    if not isinstance(model, Surrogate):
        return {}
    layout = model.layout
    offsets = torch.cat([model.input_offset, model.output_offset]).flatten().tolist()
    units = torch.cat([model.input_unit, model.output_unit]).flatten().tolist()
    fields = zip(layout.inputs + layout.targets, offsets, units, strict=True)
    return {name: (offset + layout.offset(name), unit) for name, offset, unit in fields}


def _misfits(
    fresh: Mapping[str, tuple[float, float]],
    inherited: Mapping[str, tuple[float, float]],
    facts: Mapping[str, Any],
) -> Iterator[str]:
    """A warning for each field whose own scaling would be far from the inherited one."""
    for name, (offset, unit) in inherited.items():
        own_offset, own_unit = fresh[name]
        low, high = (facts["statistics"]["fields"][name][end] for end in ("low", "high"))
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


def _fits(theirs: object, own: object) -> bool:
    """A layer's extra state need not be a tensor."""
    return getattr(theirs, "shape", None) == getattr(own, "shape", None)


def _refuse_another_revision(theirs: Mapping[str, Any], own: Mapping[str, Any], path: Path) -> None:
    """Weights of the same shape have another meaning there."""
    is_ours = not own["task"] and own["preset"] == "fast" and not is_plugin(own["model_name"])
    if is_ours and (revision := theirs["network_revision"]) != own["network_revision"]:
        raise InputError(f"init_from: {path} needs --network_revision {revision}.")


def _require(place: Path, task: Task) -> None:
    if not place.exists():
        blocks = f" The blocks are {', '.join(task.blocks())}." * (":" in place.name)
        raise InputError(f"init_from: {place} does not exist.{blocks}")


def _keys_of(task: Task, block: str) -> set[str]:
    """Its weights, and the buffers of the layers that own them."""
    chosen = set(task.blocks()[block])
    names = {name for name, weight in task.model.named_parameters() if weight in chosen}
    layers = {name.rpartition(".")[0] for name in names}
    return names | {n for n, _ in task.model.named_buffers() if n.rpartition(".")[0] in layers}


def _listed(title: str, keys: set[str]) -> list[str]:
    names = sorted(keys)
    more = f", and {len(names) - _SHOWN} more" * (len(names) > _SHOWN)
    return [f"  {title}: {', '.join(names[:_SHOWN])}{more}."] if names else []
