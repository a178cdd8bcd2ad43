"""Scoring predicted flows and the mean field, and writing a rank's prediction file."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from hpc_train.datasets.layout import LABELLED, SDF, Layout
from hpc_train.datasets.loader import Batch
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.console import progress
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array, axis_names
from hpc_train.models.adaptive.network import AdaptiveAMRNet
from hpc_train.models.adaptive.refined_area import recording_patches
from hpc_train.problems.setup import InferencePass
from hpc_train.problems.steady.metrics import NAMES
from hpc_train.problems.steady.scores import Comparison, ErrorNorm
from hpc_train.problems.steady.task import FlowTask
from hpc_train.runfiles.names import HEADLINE_BASELINE, error_names
from hpc_train.runfiles.prediction_writer import (
    REFINED,
    REFINED_CELL,
    RESERVED_NAMES,
    Schema,
    prediction_file,
)
from hpc_train.training.meters import Meters
from hpc_train.util.errors import InputError


class Baseline:
    def __init__(self, task: FlowTask, device: torch.device) -> None:
        layout, statistics = task.model.layout, task.statistics
        errors = error_names(layout.targets, f"{HEADLINE_BASELINE}_{{split}}", layout.numbers)
        self.names = ["rel_l2_mean_field_{split}", *errors]
        self.norm = ErrorNorm(layout, statistics, device)
        self._rel_l2_norm = self.norm if task.norm else None  # None under score revision 1.
        self._mean_field, fluid_mean = statistics.mean_field.to(device), statistics.fluid_mean
        if fluid_mean is None:
            # An older checkpoint's mean field counts solids as 0, which suits only a vector.
            fluid_mean = statistics.mean_field.clone()
            for quantity in self.norm.quantities:
                if layout.masked and not quantity.is_vector:
                    fluid_mean[quantity.columns] = statistics.fields[quantity.name]["mean"]
        self._fluid_mean = fluid_mean.to(device)

    def __call__(self, truth: Tensor, fluid: Tensor) -> dict[str, Tensor]:
        rel_l2, _ = Comparison(self._mean_field, truth, fluid, self._rel_l2_norm).relative()
        errors = Comparison(self._fluid_mean, truth, fluid, self.norm).errors()
        return dict(zip(self.names, (rel_l2, *errors), strict=True))


def held_out_baselines(task: FlowTask, comm: Communicator) -> dict[str, float]:
    """The means over the splits in memory, so that a report can judge a run that is still going."""
    errors: dict[str, float] = {}
    baseline, finest = Baseline(task, torch.device("cpu")), task.model.layout.levels - 1
    for split, data in task.splits.items():
        if split != "train":
            meters = Meters(baseline.names if task.norm else baseline.names[:1])
            truth, fluid = data.held[f"targets{finest}"], data.held[f"fluid{finest}"]
            for index in comm.share(len(data)):
                meters.add(baseline(truth[index][None], fluid[index][None].float()))
            comm.sum_(meters.totals)
            errors |= meters.means(split)
    return errors


@torch.no_grad()
def score_flows(task: FlowTask, frame: Frame, job: InferencePass, split: str) -> dict[str, float]:
    """The split's means over all ranks."""
    layout, loader, clock = task.model.eval().layout, job.loader, job.clock
    baseline = Baseline(task, clock.device)
    names = dict.fromkeys([*task.error_names, *job.objective.names, *baseline.names])
    meters = Meters(list(names), clock.device)
    # The metrics that the file holds for each sample, by their names there.
    stored = dict(zip(layout_errors(layout), task.error_names, strict=True))
    stored |= {name: name for name in ("rel_l2", *task.metrics.measures)}
    stored |= {f"rel_l2_{name}": f"rel_l2_{{split}}_{name}" for name in layout.targets}
    suffixes = {level: f"_lv{level}" for level in task.model.network.levels if job.all_levels}
    suffixes[layout.levels - 1] = ""
    schema = flow_schema(layout, frame, ("", "_hat"), list(stored))
    for level, suffix in suffixes.items():
        grid, cell = layout.level_grid(level), 2 ** (layout.levels - 1 - level)
        schema.add_fields(layout.fields, ("", "_hat"), grid, suffix, cell)
    network = task.model.network
    recording: AbstractContextManager[Callable[[], Tensor] | None] = nullcontext()
    if isinstance(network, AdaptiveAMRNet) and layout.fields:
        schema.add_refined_patches(layout.grid)
        recording = recording_patches(network, REFINED_CELL)
    typical = json.dumps(task.statistics.typical(layout.targets))
    attributes = {**job.attributes, "typical_sizes": typical}
    with (
        prediction_file(job.predictions, loader.own_samples(split), schema, attributes) as file,
        progress(f"Predicting {split}") as show,
        recording as refined,
    ):
        for done, share in enumerate(loader.shares(split, clock), 1):
            for batch in share.micro_batches:
                job.objective.split = split
                levels, scores = task.predict_and_score(batch)
                metrics = job.objective.outcome(scores).metrics
                metrics |= _errors(task, baseline, batch, levels[max(levels)])
                meters.add(metrics)
                with clock.phase(f"write_{split}"):
                    shots = [task.splits[split].shots[n].name for n in batch["index"].tolist()]
                    arrays = {name: metrics[key].cpu().numpy() for name, key in stored.items()}
                    arrays |= _numbers(layout, batch, levels[max(levels)])
                    arrays |= {REFINED: refined().cpu().numpy()} if refined else {}
                    file.append(shots, _fields(layout, batch, levels, suffixes) | arrays)
            show(done / loader.batches(split), "")
    with clock.phase("allreduce"):
        job.comm.sum_(meters.totals)
    return meters.means(split)


def _errors(task: FlowTask, baseline: Baseline, batch: Batch, flow: Tensor) -> dict[str, Tensor]:
    """The baseline's errors, and `rel_error`, which a task of score revision 1 does not give."""
    finest = task.model.layout.levels - 1
    truth, fluid = batch[f"targets{finest}"].float(), batch[f"fluid{finest}"].float()
    errors = Comparison(flow, truth, fluid, baseline.norm).errors()
    found = dict(zip(task.error_names, errors, strict=True)) | baseline(truth, fluid)
    if LABELLED not in batch:
        return found
    return {k: v.where(batch[LABELLED][:, 0].bool(), torch.nan) for k, v in found.items()}


def _fields(
    layout: Layout, batch: Batch, levels: Mapping[int, Tensor], suffixes: Mapping[int, str]
) -> dict[str, Array]:
    """The truth and the prediction in physical units, on each level that has a suffix."""
    arrays = {}
    for level, suffix in suffixes.items():
        fluid = batch[f"fluid{level}"].bool()
        labelled = batch.get(LABELLED, fluid.new_ones(1)).bool().view(-1, *[1] * (layout.dim + 1))
        for kind, fields, known in (
            ("", batch[f"targets{level}"], fluid & labelled),
            ("_hat", torch.where(fluid, levels[level], 0), fluid),
        ):
            values, where = fields.cpu().numpy(), known[:, 0].cpu().numpy()
            for column, name in enumerate(layout.fields):
                arrays[name + kind + suffix] = layout.restored(name, values[:, column], where)
    if layout.masked:
        arrays[SDF] = batch["given"][:, layout.given.index(SDF)].cpu().numpy()
    return arrays


def _numbers(layout: Layout, batch: Batch, flow: Tensor) -> dict[str, Array]:
    """The targets of one number and their predictions. An unlabelled shot's truth is NaN."""
    arrays, finest = {}, layout.levels - 1
    for column, name in enumerate(layout.numbers, len(layout.fields)):
        a_fluid_cell = batch[f"fluid{finest}"].flatten(1).argmax(1, keepdim=True)
        for kind, channels in (("", batch[f"targets{finest}"]), ("_hat", flow)):
            values = channels[:, column].flatten(1).gather(1, a_fluid_cell)[:, 0]
            arrays[name + kind] = layout.restored(name, values.cpu().numpy())
        if LABELLED in batch:
            arrays[name] = np.where(batch[LABELLED][:, 0].cpu().numpy(), arrays[name], np.nan)
    return arrays


def layout_errors(layout: Layout) -> list[str]:
    return error_names(layout.targets, numbers=layout.numbers)


def flow_schema(
    layout: Layout,
    frame: Frame,
    kinds: Sequence[str],
    scores: Sequence[str] = (),
    others: Sequence[str] | None = None,
) -> Schema:
    """A prediction file's variables: `kinds` of each target, and `others`, by default the SDF."""
    schema = Schema(frame, scores=list(scores), precise=dict(layout.offsets))
    schema.add_fields(layout.fields, kinds, layout.grid)
    schema.add_numbers(layout.numbers, kinds)
    if others is None:
        others = [SDF] if layout.masked else []
    schema.add_fields(others, [""], layout.grid)
    return schema


def check_target_names(layout: Layout) -> None:
    """Targets name variables in the result files, so refuse now what could not be written later."""
    targets, taken = layout.targets, {*RESERVED_NAMES, SDF, *axis_names(3)}
    taken |= {*layout_errors(layout), "rel_l2", "spread", "coverage", REFINED, *NAMES}
    taken |= {name + kind for name in targets for kind in ("_hat", "_std")}
    for name in targets:
        if name in taken or "/" in name or not (name[0].isalnum() and name.isprintable()):
            raise InputError(f"targets: '{name}' cannot name a variable in the prediction files.")
