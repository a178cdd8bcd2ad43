"""One pass over a split that writes this rank's predictions and scores them."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from hpc_train.datasets.layout import LABELLED, SDF, Layout
from hpc_train.datasets.loader import Batch, Loader
from hpc_train.datasets.statistics import Statistics
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.console import progress
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array, axis_names
from hpc_train.probes.phases import PhaseClock
from hpc_train.problems.steady.baseline import Baseline
from hpc_train.problems.steady.metrics import NAMES
from hpc_train.problems.steady.scores import Comparison
from hpc_train.problems.steady.task import FlowTask
from hpc_train.runfiles.names import error_names
from hpc_train.runfiles.predictions import RESERVED_NAMES, Schema, prediction_file
from hpc_train.training.meters import Meters
from hpc_train.training.objective import Objective
from hpc_train.util.errors import InputError
from hpc_train.util.netcdf import Attribute


class Scorer:
    def __init__(
        self,
        objective: Objective,
        loader: Loader,
        statistics: Statistics,
        frame: Frame,
        comm: Communicator,
        clock: PhaseClock,
        *,
        all_levels: bool,
    ) -> None:
        task = objective.task
        assert isinstance(task, FlowTask)
        self._task, self._objective = task, objective
        self._loader = loader
        self._frame = frame
        self._comm = comm
        self._clock = clock
        self._layout = layout = task.model.layout
        self._baseline = Baseline(layout, statistics, clock.device, as_released=not task.judge)
        self._typical = json.dumps(statistics.typical(layout.targets))
        finest = layout.levels - 1
        self._suffixes = {level: f"_lv{level}" for level in task.model.network.levels if all_levels}
        self._suffixes[finest] = ""
        self._scores = dict(zip(error_names(layout.targets), task.error_names, strict=True))
        self._scores |= {name: name for name in ("rel_l2", *task.metrics.measures)}
        self._scores |= {f"rel_l2_{name}": f"rel_l2_{{split}}_{name}" for name in layout.targets}

    @torch.no_grad()
    def score(
        self, split: str, stems: list[str], path: Path, attributes: Mapping[str, Attribute]
    ) -> dict[str, float]:
        """The split's means over all ranks."""
        self._task.model.eval()
        names = dict.fromkeys(
            [*self._task.error_names, *self._objective.names, *self._baseline.names]
        )
        meters = Meters(list(names), self._clock.device)
        attributes = {**attributes, "typical_sizes": self._typical}
        own = self._loader.own_samples(split)
        with (
            prediction_file(path, own, self._schema(), attributes) as file,
            progress(f"Predicting {split}") as show,
        ):
            for done, share in enumerate(self._loader.shares(split, self._clock), 1):
                for batch in share.micro_batches:
                    self._objective.split = split
                    levels, scores = self._task.predict_and_score(batch)
                    metrics = self._objective.outcome(scores).metrics
                    metrics |= self._errors(batch, levels[max(levels)])
                    meters.add(metrics)
                    with self._clock.phase(f"write_{split}"):
                        shots = [stems[index] for index in batch["index"].tolist()]
                        file.append(shots, self._arrays(batch, levels, metrics))
                show(done / self._loader.batches(split), "")
        with self._clock.phase("allreduce"):
            self._comm.sum_(meters.totals)
        return meters.means(split)

    def _errors(self, batch: Batch, flow: Tensor) -> dict[str, Tensor]:
        """The baselines, and `rel_error`, which a task of score revision 1 does not give."""
        truth, fluid = (
            batch[f"{n}{self._layout.levels - 1}"].float() for n in ("targets", "fluid")
        )
        errors = Comparison(flow, truth, fluid, self._task.yardstick).errors()
        found = dict(zip(self._task.error_names, errors, strict=True)) | self._baseline(
            truth, fluid
        )
        if LABELLED not in batch:
            return found
        return {k: v.where(batch[LABELLED][:, 0].bool(), torch.nan) for k, v in found.items()}

    def _schema(self) -> Schema:
        layout = self._layout
        schema = flow_schema(layout, self._frame, ("", "_hat"), list(self._scores))
        for level, suffix in self._suffixes.items():
            grid, cell = layout.level_grid(level), 2 ** (layout.levels - 1 - level)
            schema.add_fields(layout.targets, ("", "_hat"), grid, suffix, cell)
        return schema

    def _arrays(
        self, batch: Batch, levels: Mapping[int, Tensor], metrics: Mapping[str, Tensor]
    ) -> dict[str, Array]:
        layout, arrays = self._layout, {}
        for level, suffix in self._suffixes.items():
            fluid = batch[f"fluid{level}"].bool()
            labelled = (
                batch.get(LABELLED, fluid.new_ones(1)).bool().view(-1, *[1] * (layout.dim + 1))
            )
            for kind, fields, known in (
                ("", batch[f"targets{level}"], fluid & labelled),
                ("_hat", torch.where(fluid, levels[level], 0), fluid),
            ):
                values, where = fields.cpu().numpy(), known[:, 0].cpu().numpy()
                for column, name in enumerate(layout.targets):
                    arrays[name + kind + suffix] = layout.restored(name, values[:, column], where)
        if layout.masked:
            arrays[SDF] = batch["given"][:, layout.given.index(SDF)].cpu().numpy()
        return arrays | {name: metrics[key].cpu().numpy() for name, key in self._scores.items()}


def flow_schema(
    layout: Layout,
    frame: Frame,
    kinds: Sequence[str],
    scores: Sequence[str] = (),
    others: Sequence[str] | None = None,
) -> Schema:
    """Of every flow's prediction file: `kinds` of each target, and `others`, by default the SDF."""
    schema = Schema(frame, scores=list(scores), precise=dict(layout.offsets))
    schema.add_fields(layout.targets, kinds, layout.grid)
    if others is None:
        others = [SDF] if layout.masked else []
    schema.add_fields(others, [""], layout.grid)
    return schema


def check_target_names(targets: tuple[str, ...]) -> None:
    """Targets name variables in the result files, so refuse now what could not be written later."""
    taken = {
        SDF,
        *RESERVED_NAMES,
        *error_names(targets),
        "rel_l2",
        "spread",
        "coverage",
        *NAMES,
        *axis_names(3),
        *(t + kind for t in targets for kind in ("_hat", "_std")),
    }
    for name in targets:
        if name in taken or "/" in name or not (name[0].isalnum() and name.isprintable()):
            raise InputError(f"targets: '{name}' cannot name a variable in the prediction files.")
