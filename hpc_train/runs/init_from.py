"""Starting from the weights of other runs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from hpc_train.distributed.communicator import Communicator
from hpc_train.problems.setup import Setup
from hpc_train.training.checkpoint import load_checkpoint
from hpc_train.training.state import stored_weights
from hpc_train.training.task import Task
from hpc_train.util.errors import InputError

_KEYS_SHOWN = 8


def load_weights(setup: Setup, sources: Sequence[str], comm: Communicator) -> list[str]:
    """Each source is a run or a checkpoint, with `:block` for one block of it. Later ones win.

    Returns what to tell the user.
    """
    task = setup.task
    own, lines = stored_weights(task.model), []
    loaded: set[str] = set()
    for source in sources:
        place, _, block = source.rpartition(":")
        if block not in task.blocks():
            place, block = source, ""
        comm.on_root(partial(_require, Path(place), task))
        saved = load_checkpoint(Path(place), "best", comm)
        path = saved.path
        with comm.checking():
            theirs, excluded = setup.inherit(saved)
        wanted = (_keys_of(task, block) if block else set(own)) - excluded
        fitting = {k: v for k, v in theirs.items() if k in wanted and _shape(v) == _shape(own[k])}
        with comm.checking():
            if not fitting.keys() & dict(task.model.named_parameters()).keys():
                raise InputError(f"init_from: none of the weights in {path} fit this model.")
        task.model.load_state_dict(fitting, strict=False)
        loaded |= fitting.keys()
        lines.append(f"Loaded {len(fitting)} of the model's {len(own)} tensors from {path}.")
        lines += _listed("Of another shape there", (theirs.keys() & wanted) - fitting.keys())
        lines += _listed("There, but not in this model", theirs.keys() - own.keys())
    lines += _listed("Left as initialised", own.keys() - loaded)
    return [*lines, *setup.inheritance_warnings()]


def _shape(value: object) -> object:
    return getattr(value, "shape", None)  # A layer's extra state need not be a tensor.


def _require(place: Path, task: Task) -> None:
    if not place.exists():
        blocks = f" The blocks are {', '.join(task.blocks())}." if ":" in place.name else ""
        raise InputError(f"init_from: {place} does not exist.{blocks}")


def _keys_of(task: Task, block: str) -> set[str]:
    """The names of the block's weights, and of the buffers of the layers that own them."""
    chosen = set(task.blocks()[block])
    names = {name for name, weight in task.model.named_parameters() if weight in chosen}
    layers = {name.rpartition(".")[0] for name in names}
    return names | {n for n, _ in task.model.named_buffers() if n.rpartition(".")[0] in layers}


def _listed(title: str, keys: set[str]) -> list[str]:
    names = sorted(keys)
    more = f", and {len(names) - _KEYS_SHOWN} more" if len(names) > _KEYS_SHOWN else ""
    return [f"  {title}: {', '.join(names[:_KEYS_SHOWN])}{more}."] if names else []
