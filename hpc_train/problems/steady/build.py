"""From a data set to the flow task, for a training run or for scoring a checkpoint."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, cast

import numpy as np
import torch

from hpc_train.datasets.field_inputs import find_field_rules
from hpc_train.datasets.fluid_side import warn_of_guessed_side
from hpc_train.datasets.layout import Layout, grid_text
from hpc_train.datasets.load import checksums, fits_in_memory, scan
from hpc_train.datasets.loader import Batch
from hpc_train.datasets.mixed_grids import describe_grids, first_as_stored, is_coarse
from hpc_train.datasets.offsets import with_offsets
from hpc_train.datasets.read_coordinates import read_frame
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.staging import stage
from hpc_train.datasets.statistics import Statistics, combine
from hpc_train.datasets.summary import is_labelled, read_all
from hpc_train.geometry.grids import periodic_names
from hpc_train.problems.setup import SetupContext, refuse_changed_data, seeded, wanted_splits
from hpc_train.problems.steady.adaptation import measured
from hpc_train.problems.steady.dataset import open_for_training
from hpc_train.problems.steady.inference_shots import choose_shots, warn_of_trained_shots
from hpc_train.problems.steady.label_free import Scales
from hpc_train.problems.steady.lineage import LINEAGE, Record
from hpc_train.problems.steady.mirror import Mirror
from hpc_train.problems.steady.model import Surrogate
from hpc_train.problems.steady.options import SteadyOptions
from hpc_train.problems.steady.other_grid import RegriddedSurrogate
from hpc_train.problems.steady.periodicity import (
    DISTANCE_WRAPS,
    refuse_shifts_across_a_jump,
    review_seams,
)
from hpc_train.problems.steady.scoring import held_out_baselines
from hpc_train.problems.steady.seen_cases import SEEN_CASES, measure_shots
from hpc_train.problems.steady.setup import SteadySetup
from hpc_train.problems.steady.symmetries import Symmetries, Symmetry, shifted_axes
from hpc_train.problems.steady.target_review import review_targets
from hpc_train.problems.steady.task import FlowTask
from hpc_train.runfiles.stored import from_stored, to_stored
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.util.errors import InputError

_CALIBRATION_CELLS, _CALIBRATION_FLOWS = 2**21, 8
_MOST_SHOTS, _MOST_BYTES = 256, 2**30  # The most that is read to complete an older checkpoint.


def training_setup(
    options: SteadyOptions, saved: Checkpoint | None, context: SetupContext
) -> SteadySetup:
    comm = context.comm
    found, lineage = comm.on_root(lambda: open_for_training(options, saved))
    options, shots, layout = options.updated(found.options.given()), found.shots, found.layout
    negated = options.mirror_negate or ()
    if saved:
        layout = replace(layout, offsets=saved.read("layout", Layout).offsets)
    elif options.score_revision > 1:
        layout = comm.on_root(lambda: with_offsets(found.layout, found.all_shots, negated))

    layout = replace(layout, marks_coarse=_marks_coarse(shots["train"], saved, lineage))

    in_memory = fits_in_memory(len(found.all_shots), layout, options.loading, comm)
    if options.stage_to:
        shots = stage(shots, options.data_dir, options.stage_to, comm, context.stop_if_asked)
    known = json.loads(saved.entries["shots"]) if saved else None
    data = scan(shots, layout, in_memory, comm, known, context.stop_if_asked)
    digests, train = checksums(data.inventory), data.splits["train"]
    statistics = saved.read("statistics", Statistics) if saved else data.statistics
    assert statistics is not None
    if not saved:
        statistics = replace(statistics, field_rules=find_field_rules(train, statistics, comm))
        statistics = _with_stored_spacing(statistics, shots["train"])
    if options.score_revision > 1 and statistics.fluid_mean is not None:
        statistics = replace(statistics, mean_field=statistics.fluid_mean)

    if not saved:
        if shifted := shifted_axes(options, layout):
            comm.on_root(partial(refuse_shifts_across_a_jump, train, layout, shifted))
        statistics = comm.on_root(partial(measured, statistics, train, options))

    def make_model(seed: int) -> Surrogate:
        with seeded(seed):
            return Surrogate(layout, statistics, options)

    with comm.checking():
        if known is not None:
            refuse_changed_data(checksums(known), digests, options.data_dir, context.run)
        else:
            review_targets(layout, statistics, shots["train"])
        augmentations: list[Callable[[Batch, int], Batch]] = []
        if options.mirror and options.mirror != "none":
            augmentations.append(Mirror(options.mirror, negated, layout, len(train), options.seed))
        if Symmetry.named(options.symmetries):
            augmentations.append(Symmetries(options, layout, statistics, len(train)))
        if statistics.labelled:
            train.repeat_labelled(statistics.labelled)
        else:
            train.repeat_fine()
        model = make_model(options.seed).to(context.device)
        task = FlowTask(data.splits, model, statistics, options, augmentations)
    if task.residuals:
        task.residuals.scales = comm.on_root(lambda: _calibrate(task))
    first = first_as_stored(shots["train"])
    frame = comm.on_root(lambda: read_frame(first, layout, options.data_dir, statistics.spacing))
    seams = {}
    if layout.periodic:
        seams[DISTANCE_WRAPS] = comm.on_root(lambda: review_seams(train, layout))
    seen = saved.entries.get(SEEN_CASES) if saved else None
    seen = seen or comm.on_root(lambda: measure_shots(train, statistics, frame))
    return SteadySetup(
        task=task,
        description=" ".join(
            [
                _describe_data(task, in_memory, len(statistics.labelled or ())),
                *describe_grids(shots, layout),
            ]
        ),
        digests=digests,
        make_model=make_model,
        in_memory=in_memory,
        options=options.given(),
        stored={
            **lineage,
            **seams,
            SEEN_CASES: seen,
            "frame": to_stored(frame),
            "layout": to_stored(layout),
            "statistics": to_stored(statistics),
            "shots": json.dumps(data.inventory),  # As text, it loads far faster than a dict.
        },
        baselines=held_out_baselines(task, comm) if in_memory else {},
        frame=frame,
        calibration_shots=_calibration_shots(digests, digests, lineage.get(LINEAGE, ())),
    )


def inference_setup(
    options: SteadyOptions, saved: Checkpoint, context: SetupContext, splits: tuple[str, ...]
) -> SteadySetup:
    comm = context.comm
    wanted = partial(wanted_splits, asked=splits, owner=options.data_dir)
    chosen = comm.on_root(lambda: choose_shots(options, saved, wanted))
    layout, shots, other = chosen.layout, chosen.shots, chosen.other_grid
    statistics = saved.read("statistics", Statistics)
    if not statistics.sizes:
        statistics = comm.on_root(lambda: _with_sizes(saved, layout, chosen.training_shots))
    warn_of_guessed_side(saved.read("layout", Layout), statistics.solids)
    in_memory = fits_in_memory(sum(map(len, shots.values())), layout, options.loading, comm)
    data = scan(shots, layout, in_memory, comm, known={})
    digests = checksums(data.inventory)
    comm.on_root(lambda: warn_of_trained_shots(saved, layout, shots, digests))
    first = first_as_stored([shot for own in shots.values() for shot in own])
    on_grid = other.statistics if other else statistics
    frame = comm.on_root(lambda: read_frame(first, layout, options.data_dir, on_grid.spacing))
    options = options.model_copy(update={"losses": None, "metrics": ("all",)})
    with comm.checking():
        model = Surrogate(other.run.layout if other else layout, statistics, options)
        if other:
            model = cast(Surrogate, RegriddedSurrogate(model, other, layout))
        task = FlowTask(data.splits, model.to(context.device), on_grid, options)
    own = {} if other else checksums(json.loads(saved.entries["shots"]))
    return SteadySetup(
        task=task,
        description=_describe_data(task, in_memory),
        digests=digests,
        make_model=lambda seed: model,
        in_memory=in_memory,
        frame=frame,
        calibration_shots=_calibration_shots(digests, own, saved.entries.get(LINEAGE, ())),
    )


def _marks_coarse(shots: list[Shot], saved: Checkpoint | None, lineage: Mapping[str, Any]) -> bool:
    """It adds an input to the network, so weights that are loaded decide."""
    if saved:
        return saved.read("layout", Layout).marks_coarse
    if records := lineage.get(LINEAGE):
        return from_stored(Layout, records[0]["layout"], records[0]["run"]).marks_coarse
    return any(map(is_coarse, shots))


def _with_stored_spacing(statistics: Statistics, shots: list[Shot]) -> Statistics:
    """A resampled SDF overshoots at its kinks, so the cell size is that of the other shots."""
    steps = next((shot.onto.sdf_steps for shot in shots if shot.onto), ())
    if not any(steps):
        return statistics
    return replace(statistics, spacing=[step or statistics.cell for step in steps])


def _calibration_shots(
    digests: Mapping[str, str], own: Mapping[str, str], ancestors: Iterable[Record]
) -> set[str]:
    """The run's `own` shots, without validation shots that it or an earlier run trained on."""
    runs = [own, *(json.loads(record["shots"]) for record in ancestors)]
    trained = {value for run in runs for key, value in run.items() if key.startswith("train/")}
    return {
        key
        for key, value in digests.items()
        if own.get(key) == value and (key.startswith("train/") or value not in trained)
    }


def _describe_data(task: FlowTask, in_memory: bool, labelled: int = 0) -> str:
    layout = task.model.layout
    parts = [
        ", ".join(f"{len(data.shots)} {split}" for split, data in task.splits.items()),
        *([f"labelled: {labelled}"] if labelled else []),
        f"{', '.join(layout.inputs)} -> {', '.join(layout.targets)} on "
        f"{grid_text(layout.grid)} cells",
        *([f"periodic in {', '.join(periodic_names(layout.periodic))}"] if layout.periodic else []),
        f"levels: {layout.levels}",
        "in memory" if in_memory else "streamed from disk",
    ]
    return f"Data: {task.options.data_dir}: {'; '.join(parts)}."


def _calibrate(task: FlowTask) -> Scales:
    """The scales of the label-free loss terms, from the first few labelled flows that move."""
    layout, data = task.model.layout, task.splits["train"]
    assert task.residuals
    resting = set((task.statistics.resting or {}).get("velocity", ()))
    samples = (data[index] for index in range(len(data)) if index not in resting)
    labelled = filter(is_labelled, samples)
    count = max(1, min(_CALIBRATION_FLOWS, _CALIBRATION_CELLS // math.prod(layout.grid)))
    batch = task.collate(list(islice(labelled, count)))
    return task.residuals.calibrate(batch, task.arguments.viscosity)


def _with_sizes(saved: Checkpoint, layout: Layout, shots: list[Shot]) -> Statistics:
    """The statistics of an older checkpoint, with the sizes and the mean that `rel_error` needs.

    They are measured on `shots` if the run trained on those, and are otherwise estimated later.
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
