"""Starting from the weights of other runs."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hpc_train.data.layout import Layout
from hpc_train.distributed.communicator import Communicator
from hpc_train.errors import InputError
from hpc_train.flow.surrogate import Surrogate
from hpc_train.paths import RunPaths
from hpc_train.plugins import is_plugin
from hpc_train.runs.shared import load_checkpoint
from hpc_train.training.checkpoints import CheckpointFolder, read_whole
from hpc_train.training.task import Task
from hpc_train.training.weights import stored_weights

_SHOWN = 8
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
    for source in sources:
        place, _, block = source.rpartition(":")
        if block not in task.blocks():
            place, block = source, ""
        found = load_checkpoint(partial(_find, Path(place), task), comm)
        assert found is not None
        path, saved = found
        with comm.checking():
            _refuse_another_revision(saved["config"], facts["config"], path)
        wanted = _keys_of(task, block) if block else set(own)
        for role, prefixes in _SCALING.items():
            if saved.get("layout", {}).get(role) != facts.get("layout", {}).get(role):
                wanted = {key for key in wanted if not key.startswith(prefixes)}
        if any(saved["config"][name] != facts["config"][name] for name in _PREPROCESSING):
            wanted = {key for key in wanted if not key.startswith(("input_", "target_"))}
        theirs = saved["model"]
        if isinstance(task.model, Surrogate) and "layout" in saved:
            theirs = task.model.rebased(theirs, Layout(**saved["layout"]))
        fitting = {k: v for k, v in theirs.items() if k in wanted and _fits(v, own[k])}
        with comm.checking():
            if not fitting.keys() & dict(task.model.named_parameters()).keys():
                raise InputError(f"init_from: none of the weights in {path} fit this model.")
        task.model.load_state_dict(fitting, strict=False)
        loaded |= fitting.keys()
        lines.append(f"Loaded {len(fitting)} of the model's {len(own)} tensors from {path}.")
        lines += _listed("Of another shape there", (theirs.keys() & wanted) - fitting.keys())
        lines += _listed("There, but not in this model", theirs.keys() - own.keys())
    return lines + _listed("Left as initialised", own.keys() - loaded)


def _fits(theirs: object, own: object) -> bool:
    """A layer's extra state need not be a tensor."""
    return getattr(theirs, "shape", None) == getattr(own, "shape", None)


def _refuse_another_revision(theirs: Mapping[str, Any], own: Mapping[str, Any], path: Path) -> None:
    """Weights of the same shape have another meaning there."""
    is_ours = not own["task"] and own["preset"] == "fast" and not is_plugin(own["model_name"])
    if is_ours and (revision := theirs["network_revision"]) != own["network_revision"]:
        raise InputError(f"init_from: {path} needs --network_revision {revision}.")


def _find(place: Path, task: Task) -> tuple[Path, bytes]:
    if place.is_file():
        return place, read_whole(place)
    if not place.is_dir():
        blocks = f" The blocks are {', '.join(task.blocks())}." * (":" in place.name)
        raise InputError(f"init_from: {place} does not exist.{blocks}")
    return CheckpointFolder(RunPaths.containing(place).checkpoints).best()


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
