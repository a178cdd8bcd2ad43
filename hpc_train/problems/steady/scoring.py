"""One pass over a split that scores the predicted flows and writes this rank's prediction file."""

import json
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from hpc_train.datasets.layout import LABELLED, SDF, Layout
from hpc_train.datasets.loader import Batch
from hpc_train.distributed.console import progress
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array, axis_names
from hpc_train.problems.setup import InferencePass
from hpc_train.problems.steady.baseline import Baseline
from hpc_train.problems.steady.metrics import NAMES
from hpc_train.problems.steady.scores import Comparison
from hpc_train.problems.steady.task import FlowTask
from hpc_train.runfiles.names import error_names
from hpc_train.runfiles.predictions import RESERVED_NAMES, Schema, prediction_file
from hpc_train.training.meters import Meters
from hpc_train.util.errors import InputError


@torch.no_grad()
def score_flows(task: FlowTask, frame: Frame, job: InferencePass, split: str) -> dict[str, float]:
    """The split's means over all ranks."""
    layout, loader, clock = task.model.eval().layout, job.loader, job.clock
    baseline = Baseline(task, clock.device)
    names = dict.fromkeys([*task.error_names, *job.objective.names, *baseline.names])
    meters = Meters(list(names), clock.device)
    # The metrics that the file holds for each sample, by their names there.
    stored = dict(zip(error_names(layout.targets), task.error_names, strict=True))
    stored |= {name: name for name in ("rel_l2", *task.metrics.measures)}
    stored |= {f"rel_l2_{name}": f"rel_l2_{{split}}_{name}" for name in layout.targets}
    suffixes = {level: f"_lv{level}" for level in task.model.network.levels if job.all_levels}
    suffixes[layout.levels - 1] = ""
    schema = flow_schema(layout, frame, ("", "_hat"), list(stored))
    for level, suffix in suffixes.items():
        grid, cell = layout.level_grid(level), 2 ** (layout.levels - 1 - level)
        schema.add_fields(layout.targets, ("", "_hat"), grid, suffix, cell)
    typical = json.dumps(task.statistics.typical(layout.targets))
    attributes = {**job.attributes, "typical_sizes": typical}
    with (
        prediction_file(job.predictions, loader.own_samples(split), schema, attributes) as file,
        progress(f"Predicting {split}") as show,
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
            for column, name in enumerate(layout.targets):
                arrays[name + kind + suffix] = layout.restored(name, values[:, column], where)
    if layout.masked:
        arrays[SDF] = batch["given"][:, layout.given.index(SDF)].cpu().numpy()
    return arrays


def flow_schema(
    layout: Layout,
    frame: Frame,
    kinds: Sequence[str],
    scores: Sequence[str] = (),
    others: Sequence[str] | None = None,
) -> Schema:
    """A prediction file's variables: `kinds` of each target, and `others`, by default the SDF."""
    schema = Schema(frame, scores=list(scores), precise=dict(layout.offsets))
    schema.add_fields(layout.targets, kinds, layout.grid)
    if others is None:
        others = [SDF] if layout.masked else []
    schema.add_fields(others, [""], layout.grid)
    return schema


def check_target_names(targets: tuple[str, ...]) -> None:
    """Targets name variables in the result files, so refuse now what could not be written later."""
    taken = {*RESERVED_NAMES, SDF, *axis_names(3)}
    taken |= {*error_names(targets), "rel_l2", "spread", "coverage", *NAMES}
    taken |= {name + kind for name in targets for kind in ("_hat", "_std")}
    for name in targets:
        if name in taken or "/" in name or not (name[0].isalnum() and name.isprintable()):
            raise InputError(f"targets: '{name}' cannot name a variable in the prediction files.")
