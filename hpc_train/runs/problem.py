"""The task of a run, with its data: flow, or the user's own."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import nn

from hpc_train.config import plugins
from hpc_train.datasets.field_inputs import find_field_rules
from hpc_train.datasets.layout import Layout, grid_text
from hpc_train.datasets.load import checksums, fits_in_memory, scan
from hpc_train.datasets.offsets import with_offsets
from hpc_train.datasets.read_coordinates import read_frame
from hpc_train.datasets.staging import stage
from hpc_train.datasets.statistics import Statistics
from hpc_train.datasets.summary import is_labelled
from hpc_train.distributed.communicator import Communicator
from hpc_train.problems.steady.baseline import BASELINE, Baseline
from hpc_train.problems.steady.dataset import open_for_training, refuse_changed_data
from hpc_train.problems.steady.label_free import Scales
from hpc_train.problems.steady.mirror import Mirror
from hpc_train.problems.steady.model import Surrogate
from hpc_train.problems.steady.targets import review_targets
from hpc_train.problems.steady.task import FlowTask
from hpc_train.runfiles.paths import SPLITS
from hpc_train.runfiles.stored import to_stored
from hpc_train.runs.options import Options
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.training.meters import Meters
from hpc_train.training.task import Task
from hpc_train.util.errors import InputError

_CALIBRATION_CELLS, _CALIBRATION_FLOWS = 2**21, 8


@dataclass(frozen=True)
class Problem:
    task: Task
    options: Options  # With what follows from the data.
    description: str
    digests: Mapping[str, str]  # What the data's fingerprint is made of.
    in_memory: bool
    facts: Mapping[str, Any]  # For the checkpoint.
    make_model: Callable[[int], nn.Module]  # From a seed.
    baselines: Mapping[str, float] = field(default_factory=dict)  # Scores that a model must beat.


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def flow_problem(
    options: Options,
    saved: Checkpoint | None,
    run: Path,
    comm: Communicator,
    device: torch.device,
    between_rounds: Callable[[], None],
) -> Problem:
    surveyed, lineage = comm.on_root(lambda: open_for_training(options, saved))
    options, shots, layout = (
        options.updated(surveyed.options.given()),
        surveyed.shots,
        surveyed.layout,
    )
    if saved:
        layout = replace(layout, offsets=saved.read("layout", Layout).offsets)
    elif options.score_revision > 1:
        signed = options.mirror_negate or ()
        layout = comm.on_root(lambda: with_offsets(surveyed.layout, surveyed.all_shots, signed))
    in_memory = fits_in_memory(sum(map(len, shots.values())), layout, options.loading, comm)
    if options.stage_to:
        shots = stage(shots, options.data_dir, options.stage_to, comm, between_rounds)
    known = json.loads(saved.entries["shots"]) if saved else None
    data = scan(shots, layout, in_memory, comm, known, between_rounds)
    statistics = saved.read("statistics", Statistics) if saved else data.statistics
    assert statistics is not None
    if not saved:
        rules = find_field_rules(data.splits["train"], statistics, comm)
        statistics = replace(statistics, field_rules=rules)
    if options.score_revision > 1 and statistics.fluid_mean is not None:
        statistics = replace(statistics, mean_field=statistics.fluid_mean)

    def make_model(seed: int) -> Surrogate:
        with seeded(seed):
            return Surrogate(layout, statistics, options)

    with comm.checking():
        if known is not None:
            refuse_changed_data(checksums(known), checksums(data.inventory), options.data_dir, run)
        else:
            review_targets(layout, statistics, shots["train"])
        mirror = None
        if options.mirror and options.mirror != "none":
            negated, samples = options.mirror_negate or (), len(data.splits["train"])
            mirror = Mirror(options.mirror, negated, layout, samples, options.seed)
        if statistics.labelled:
            data.splits["train"].repeat_labelled(statistics.labelled)
        task = FlowTask(
            data.splits, make_model(options.seed).to(device), statistics, options, mirror
        )
    if task.residuals:
        task.residuals.scales = comm.on_root(lambda: _calibrate(task, statistics))
    first = shots["train"][0]
    frame = comm.on_root(lambda: read_frame(first, layout, options.data_dir, statistics.spacing))
    facts = {
        **lineage,
        "problem": "steady",
        "frame": to_stored(frame),
        "layout": to_stored(layout),
        "statistics": to_stored(statistics),
        "shots": json.dumps(data.inventory),  # As text, it loads far faster than a dict.
    }
    description = describe_flows(task, options.data_dir, in_memory, len(statistics.labelled or ()))
    digests = checksums(data.inventory)
    baselines = _mean_field_errors(task, statistics, comm) if in_memory else {}
    return Problem(task, options, description, digests, in_memory, facts, make_model, baselines)


def _mean_field_errors(
    task: FlowTask, statistics: Statistics, comm: Communicator
) -> dict[str, float]:
    """So that a report can judge a run that is still going. A streamed set is not read for it."""
    layout = task.model.layout
    errors: dict[str, float] = {}
    baseline = Baseline(layout, statistics, torch.device("cpu"), as_released=not task.judge)
    for split in (name for name in task.splits if name != "train"):
        data = task.splits[split]
        meters = Meters(baseline.names if task.judge else [BASELINE])
        truth, fluid = (data.held[f"{n}{layout.levels - 1}"] for n in ("targets", "fluid"))
        for index in comm.share(len(data)):
            meters.add(baseline(truth[index][None], fluid[index][None].float()))
        comm.sum_(meters.totals)
        errors |= meters.means(split)
    return errors


def _calibrate(task: FlowTask, statistics: Statistics) -> Scales:
    layout, data = task.model.layout, task.splits["train"]
    assert task.residuals
    resting = set((statistics.resting or {}).get("velocity", ()))
    samples = (data[index] for index in range(len(data)) if index not in resting)
    labelled = filter(is_labelled, samples)
    count = max(1, min(_CALIBRATION_FLOWS, _CALIBRATION_CELLS // torch.Size(layout.grid).numel()))
    batch = task.collate(list(islice(labelled, count)))
    return task.residuals.calibrate(batch, task.arguments.viscosity)


def describe_flows(task: FlowTask, folder: Path, in_memory: bool, labelled: int = 0) -> str:
    layout: Layout = task.model.layout
    counts = ", ".join(f"{len(data.shots)} {split}" for split, data in task.splits.items())
    return (
        f"Data: {folder}: {counts}; {f'labelled: {labelled}; ' * bool(labelled)}"
        f"{', '.join(layout.inputs)} -> {', '.join(layout.targets)} on {grid_text(layout.grid)} "
        f"cells; levels: {layout.levels}; {'in memory' if in_memory else 'streamed from disk'}."
    )


def users_problem(options: Options, comm: Communicator, device: torch.device) -> Problem:
    def make(seed: int) -> Task:
        offered = {"seed": options.seed, "data_dir": options.data_dir}
        with seeded(seed):
            return plugins.build(str(options.task), "task", Task, options.task_args, offered)  # type: ignore[type-abstract]

    with comm.checking():
        task = make(options.seed)
        splits = getattr(task, "splits", None)
        if not isinstance(getattr(task, "model", None), nn.Module):
            raise InputError(f"task {options.task} must set `model` to a torch module.")
        if not isinstance(splits, Mapping) or not {"train"} <= splits.keys() <= set(SPLITS):
            raise InputError(
                f"task {options.task} must set `splits` to a dict with `train`, and any of "
                "`validation` and `test`."
            )
        if empty := [split for split, data in splits.items() if not len(data)]:
            raise InputError(f"task {options.task} has no samples in its {empty[0]} split.")
        task.splits = {split: splits[split] for split in SPLITS if split in splits}
        task.model.to(device)
    digests = {split: str(len(data)) for split, data in task.splits.items()}
    if len({json.dumps(own) for own in comm.allgather(digests)}) > 1:
        comm.agree(InputError(f"task {options.task} must give all ranks the same, whole splits."))
    description, in_memory = f"Task: {options.task}: {_counts(task)}.", options.loading != "stream"
    facts = {"problem": "custom", "sizes": digests}
    return Problem(task, options, description, digests, in_memory, facts, lambda s: make(s).model)


def _counts(task: Task) -> str:
    return ", ".join(f"{len(data)} {split}" for split, data in task.splits.items())
