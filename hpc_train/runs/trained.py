"""Loading a run's trained flow model, in one process."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from hpc_train.datasets.fluid_side import warn_of_guessed_side
from hpc_train.datasets.layout import Layout
from hpc_train.datasets.statistics import Statistics
from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.distributed.placement import claim_device
from hpc_train.geometry.coordinates import Frame
from hpc_train.problems.steady.model import Surrogate
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runs.options import Options, parse_options
from hpc_train.runs.resume import for_inference
from hpc_train.training.checkpoint import Checkpoint, load_checkpoint
from hpc_train.util.errors import InputError

_LARGE = ("model", "stepper")


@dataclass(frozen=True)
class Trained:
    model: Surrogate  # In evaluation mode, on `device`.
    options: Options
    layout: Layout
    statistics: Statistics
    frame: Frame
    device: torch.device
    paths: RunPaths
    checkpoint: Path
    epoch: int  # The number by which outputs are named.
    step: int
    saved: Checkpoint  # Without its weights and optimiser state.


def load_trained(
    run: Path, epoch: int | None = None, device: str = "auto", **changes: Any
) -> Trained:
    """The weights after `epoch`, or the best. `changes` are options such as `data_dir`."""
    name = parse_options({"device": device}).device
    place = claim_device(name, SerialCommunicator())
    return read_trained(run, epoch, place, device=name, **changes)


def read_trained(run: Path, epoch: int | None, place: torch.device, **changes: Any) -> Trained:
    """As `load_trained`, but it leaves the process's settings and random state as they are."""
    asked = parse_options(changes | {"inference_mode": True, "load_nth_state_file": epoch})
    paths = RunPaths.containing(run.expanduser().absolute())
    if paths.root.is_file():
        raise InputError(f"{paths.root} is a file. Name the folder of a trained run.")
    saved = load_checkpoint(paths.root, "best" if epoch is None else epoch)
    path = saved.path
    options = for_inference(asked, saved.options, paths.root)
    if options.task:
        raise InputError(
            f"{paths.root} is a run of your own task, {options.task}, and this command needs a "
            "flow model. `hpc-train infer` scores such a run."
        )
    layout, statistics = saved.read("layout", Layout), saved.read("statistics", Statistics)
    warn_of_guessed_side(layout, statistics.solids)
    with torch.random.fork_rng(devices=[]):
        model = Surrogate(layout, statistics, options).float()
    try:
        model.load_state_dict(saved.weights)
    except RuntimeError as error:
        raise InputError(
            f"{path} does not fit {options.model_name} as it is now. Restore the network's code "
            f"as it was in training. {' '.join(str(error).split())[:400]}"
        ) from None
    return Trained(
        model.to(place).eval(),
        options,
        layout,
        statistics,
        saved.read("frame", Frame),
        place,
        paths,
        path,
        epoch=saved.epoch,
        step=saved.position.step,
        saved=replace(saved, entries={k: v for k, v in saved.entries.items() if k not in _LARGE}),
    )
