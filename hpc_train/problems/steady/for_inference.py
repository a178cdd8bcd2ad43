"""From a checkpoint and a data set to the flow task that scores it."""

import json
import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from hpc_train.datasets.fluid_side import warn_of_guessed_side
from hpc_train.datasets.layout import Layout
from hpc_train.datasets.load import checksums, fits_in_memory, scan
from hpc_train.datasets.read_coordinates import read_frame
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.statistics import Statistics, combine
from hpc_train.datasets.summary import read_all
from hpc_train.problems.setup import SetupContext, wanted_splits
from hpc_train.problems.steady.dataset import choose_shots, warn_of_trained_shots
from hpc_train.problems.steady.model import Surrogate
from hpc_train.problems.steady.options import SteadyOptions
from hpc_train.problems.steady.setup import SteadySetup, describe_data
from hpc_train.problems.steady.task import FlowTask
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.util.errors import InputError

_MOST_SHOTS, _MOST_BYTES = 256, 2**30  # That are read to complete an older checkpoint.


def inference_setup(
    options: SteadyOptions, saved: Checkpoint, context: SetupContext, splits: tuple[str, ...]
) -> SteadySetup:
    comm = context.comm
    layout, shots = comm.on_root(lambda: choose_shots(options, saved))
    statistics = saved.read("statistics", Statistics)
    if not statistics.sizes:
        statistics = comm.on_root(lambda: _completed(saved, layout, shots.get("train", [])))
    warn_of_guessed_side(saved.read("layout", Layout), statistics.solids)
    with comm.checking():
        shots = wanted_splits(shots, splits, options.data_dir)
    in_memory = fits_in_memory(sum(map(len, shots.values())), layout, options.loading, comm)
    data = scan(shots, layout, in_memory, comm, known={})
    digests = checksums(data.inventory)
    comm.on_root(lambda: warn_of_trained_shots(saved, layout, shots, digests))
    first = next(iter(shots.values()))[0]
    frame = comm.on_root(lambda: read_frame(first, layout, options.data_dir, statistics.spacing))
    options = options.model_copy(update={"losses": None, "metrics": ("all",)})
    with comm.checking():
        model = Surrogate(layout, statistics, options).to(context.device)
        task = FlowTask(data.splits, model, statistics, options)
    return SteadySetup(
        task=task,
        description=describe_data(task, options, in_memory),
        digests=digests,
        make_model=lambda seed: model,
        in_memory=in_memory,
        flow_options=options,
        statistics=statistics,
        frame=frame,
    )


def _completed(saved: Checkpoint, layout: Layout, shots: list[Shot]) -> Statistics:
    """The statistics of an older checkpoint, with what they lack for `rel_error`.

    That is measured on `shots` if the run trained on them, and is otherwise estimated later.
    """
    statistics, inventory = saved.read("statistics", Statistics), json.loads(saved.entries["shots"])
    own = [shots[index] for index in statistics.labelled or () if index < len(shots)] or shots
    own = [shot for shot in own if f"train/{shot.name}" in inventory]
    if not own:
        return statistics
    with suppress(InputError):
        count = min(_MOST_SHOTS, math.ceil(_MOST_BYTES / layout.sample_bytes()))
        some = own[:: math.ceil(len(own) / count)]
        found = read_all(some, layout, keep=False, measure=True)
        if found.checksums == [inventory[f"train/{shot.name}"][0] for shot in some]:
            new = combine(np.array(found.rows), torch.as_tensor(found.target_sum), layout)
            return replace(statistics, sizes=new.sizes, fluid_mean=new.fluid_mean)
    return statistics
