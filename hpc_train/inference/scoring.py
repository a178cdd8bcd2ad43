"""One pass over a split that writes this rank's predictions and scores them."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from hpc_train.console import progress
from hpc_train.data.grids import axis_names
from hpc_train.data.layout import SDF
from hpc_train.data.loader import Batch, Loader
from hpc_train.distributed.communicator import Communicator
from hpc_train.errors import InputError
from hpc_train.flow.metrics import NAMES
from hpc_train.flow.scores import relative_l2
from hpc_train.flow.task import FlowTask
from hpc_train.frame import Frame
from hpc_train.netcdf import Attribute
from hpc_train.probes.phases import PhaseClock
from hpc_train.results.predictions import Schema, prediction_file
from hpc_train.training.meters import Meters
from hpc_train.training.objective import Objective

BASELINE = "rel_l2_mean_field_{split}"


class Scorer:
    def __init__(
        self,
        objective: Objective,
        loader: Loader,
        mean_field: Tensor,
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
        self._mean_field = mean_field.to(clock.device)
        self._frame = frame
        self._comm = comm
        self._clock = clock
        self._layout = layout = task.model.layout
        finest = layout.levels - 1
        self._suffixes = {level: f"_lv{level}" for level in task.model.network.levels if all_levels}
        self._suffixes[finest] = ""
        self._scores = {name: name for name in ("rel_l2", *task.metrics.measures)}
        self._scores |= {f"rel_l2_{name}": f"rel_l2_{{split}}_{name}" for name in layout.targets}

    @torch.no_grad()
    def score(
        self, split: str, stems: list[str], path: Path, attributes: Mapping[str, Attribute]
    ) -> dict[str, float]:
        """The split's means over all ranks."""
        self._task.model.eval()
        meters = Meters([*self._objective.names, BASELINE], self._clock.device)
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
                    truth, fluid = (batch[f"{n}{max(levels)}"] for n in ("targets", "fluid"))
                    baseline, _ = relative_l2(self._mean_field, truth, fluid)
                    labelled = ~metrics["rel_l2"].isnan()
                    meters.add(metrics | {BASELINE: baseline.where(labelled, torch.nan)})
                    with self._clock.phase(f"write_{split}"):
                        arrays = self._arrays(batch, levels, metrics)
                        file.append(
                            [stems[index] for index in batch["index"].tolist()],
                            {name: values.cpu().numpy() for name, values in arrays.items()},
                        )
                show(done / self._loader.batches(split), "")
        with self._clock.phase("allreduce"):
            self._comm.sum_(meters.totals)
        return meters.means(split)

    def _schema(self) -> Schema:
        layout, schema = self._layout, Schema(self._frame, scores=list(self._scores))
        for level, suffix in self._suffixes.items():
            grid, cell = layout.level_grid(level), 2 ** (layout.levels - 1 - level)
            schema.add_fields(layout.targets, ("", "_hat"), grid, suffix, cell)
        schema.add_fields([SDF] * layout.masked, [""], layout.grid)
        return schema

    def _arrays(
        self, batch: Batch, levels: Mapping[int, Tensor], metrics: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        layout, arrays = self._layout, {}
        for level, suffix in self._suffixes.items():
            predicted = torch.where(batch[f"fluid{level}"].bool(), levels[level], 0)
            for column, target in enumerate(layout.targets):
                arrays[f"{target}{suffix}"] = batch[f"targets{level}"][:, column]
                arrays[f"{target}_hat{suffix}"] = predicted[:, column]
        if layout.masked:
            arrays[SDF] = batch["given"][:, layout.given.index(SDF)]
        return arrays | {name: metrics[key] for name, key in self._scores.items()}


def check_target_names(targets: tuple[str, ...]) -> None:
    """Targets name variables in the result files, so refuse now what could not be written later."""
    taken = {
        SDF,
        "sample",
        "shot",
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
