"""The predictor of steady flow on a grid. It needs no data set: the checkpoint has all it uses."""

import math
import warnings
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hpc_train.datasets.fluid_side import warn_of_guessed_side
from hpc_train.datasets.layout import SDF, Layout, grid_text
from hpc_train.datasets.loader import Batch
from hpc_train.datasets.shot_file import MIN_SIDE
from hpc_train.datasets.statistics import Statistics
from hpc_train.datasets.walls import largest_steps
from hpc_train.geometry.canvas import Pose
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array, Grid
from hpc_train.geometry.same_domain import OtherDomainError, PlacedGrid
from hpc_train.problems.array_predictor import ArrayPredictor
from hpc_train.problems.latents import LatentReader
from hpc_train.problems.predictor import (
    Assessment,
    ExportPlan,
    PredictJob,
    Predictor,
    PredictRequest,
)
from hpc_train.problems.sketch import distribution, sketch
from hpc_train.problems.steady.model import Surrogate
from hpc_train.problems.steady.options import SteadyOptions
from hpc_train.problems.steady.other_grid import OtherGrid, RegriddedFields
from hpc_train.problems.steady.periodicity import DISTANCE_WRAPS
from hpc_train.problems.steady.predict.exporting import (
    check_export_precision,
    export_metadata,
    plausible_inputs,
)
from hpc_train.problems.steady.predict.latents import FlowLatents
from hpc_train.problems.steady.seen_cases import seen_cases
from hpc_train.problems.steady.training_range import TrainingRange
from hpc_train.problems.steady.trust.judging import Judgement, estimate_names, judge
from hpc_train.problems.steady.trust.traits import fluid_of, scaled_targets
from hpc_train.problems.trust.lazy_estimate import WithLazyEstimate
from hpc_train.runfiles.calibration import ESTIMATED_ERROR
from hpc_train.runfiles.ensemble import Ensemble
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.util.errors import InputError


class FlowPredictor(ArrayPredictor):
    predict_flags = ("set", "reynolds", "refine", "angle", "chord", "position", "span", "grid")
    positional_input = SDF
    may_convert = True

    def __init__(self, saved: Checkpoint, options: SteadyOptions, device: torch.device) -> None:
        super().__init__(saved, options.model_name, device)
        layout, statistics = saved.read("layout", Layout), saved.read("statistics", Statistics)
        frame, wraps = saved.read("frame", Frame), tuple(saved.entries.get(DISTANCE_WRAPS, ()))
        self.training = TrainingRange(layout, statistics, frame, options, wraps, seen_cases(saved))
        warn_of_guessed_side(layout, statistics.solids)
        with torch.random.fork_rng(devices=[]):
            self.surrogate = Surrogate(layout, statistics, options).float()
        self.load_weights(self.surrogate, saved)
        # The weights and the optimiser's state need not stay in memory.
        self._saved = replace(saved, entries={**saved.entries, "model": None, "stepper": None})
        self.inputs, self.targets = layout.given, layout.targets
        self.model = _FieldsByName(self.surrogate).eval()
        self._members: list[torch.nn.Module] = [self.model]
        self._work_on(None)

    def use_grid(self, grid: Sequence[int], subject: str) -> None:
        self._work_on(self.training.run_grid.asked(grid, subject))

    def _work_on(self, other: OtherGrid | None) -> None:
        """Calls and exported files are for the `other` grid, or else for the run's."""
        own = other or self.training
        self._other, self._grid = other, own.layout.grid
        self.domain = f" on {grid_text(self._grid)} cells"
        self.public_attributes = {
            "grid": self._grid,
            "coordinates": own.frame.coordinates(self._grid),
            "sdf_scale": self.training.sdf_scale,
        }

    def join(self, others: Sequence[Predictor], ensemble: Ensemble) -> None:
        self._members += [other.model for other in others]
        super().join(others, ensemble)

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        batch, is_batch, other = self._on_any_grid(inputs)
        model = RegriddedFields(self.model, other) if other else self.model
        found = self.results(model, batch, is_batch, inputs)
        if any(own.requires_grad for own in batch.values()):
            return found  # torch.func takes only a plain dict.
        batch = {name: own.clone() for name, own in batch.items()}  # The caller may reuse its own.
        estimate = partial(self._estimates, batch, is_batch, other)
        return WithLazyEstimate(found, self._estimate_names, estimate)

    def _on_any_grid(self, inputs: Mapping[str, Any]) -> tuple[Batch, bool, OtherGrid | None]:
        """As `as_batch`. A grid that was not asked for is accepted if its SDF shows the domain."""
        run = self.training.run_grid
        shape = tuple(getattr(inputs.get(SDF), "shape", ())[-run.layout.dim :])
        grid = shape if len(shape) == run.layout.dim and min(shape) >= MIN_SIDE else self._grid
        batch, is_batch = self._as_batch_on(grid, inputs)
        if grid == run.layout.grid:
            return batch, is_batch, None
        if SDF not in batch:
            return batch, is_batch, self._other
        placed = PlacedGrid(grid, sdf_steps=largest_steps(batch[SDF][0].detach().cpu().numpy()))
        found = (
            f"SDF has the shape {grid}, and the run needs {run.layout.grid}, or another "
            "resolution of its domain"
        )
        try:
            other = run.other(placed, is_stated=grid == self._grid)
        except OtherDomainError as error:
            raise InputError(f"{found}, but {error}.") from None
        if not other.is_confirmed:
            raise InputError(f"{found}. If it is that, pass grid={grid} to load_surrogate.")
        return batch, is_batch, other

    def _as_batch_on(self, grid: Grid, inputs: Mapping[str, Any]) -> tuple[Batch, bool]:
        if grid == self._grid:
            return self.as_batch(inputs)
        checker = copy(self)  # Other threads may be calling this predictor on other grids.
        checker._grid = grid
        return checker.as_batch(inputs)

    def _estimate_names(self) -> list[str]:
        return list(
            dict.fromkeys((ESTIMATED_ERROR, *estimate_names(self.trust, self.training), "warnings"))
        )

    def _estimates(self, batch: Batch, is_batch: bool, other: OtherGrid | None) -> dict[str, Any]:
        batch, rows = other.to_run.inputs(batch) if other else batch, []
        for values in zip(*(own.cpu().numpy() for own in batch.values()), strict=True):
            judged = self.judged(dict(zip(batch, values, strict=True)))[1]
            rows.append({ESTIMATED_ERROR: math.nan, **judged.numbers, "warnings": judged.warnings})
        if self.trust.note:
            warnings.warn(self.trust.note, stacklevel=3)
        if not is_batch:
            return rows[0]
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        return {name: own if name == "warnings" else np.array(own) for name, own in columns.items()}

    def judged(self, given: Mapping[str, Array]) -> tuple[dict[str, Array], Judgement]:
        """The prediction for one case, and how far it can be trusted."""
        batch = self._as_batch_on(self.training.layout.grid, given)[0]
        found = self.results(self.model, batch, False, given)
        by_member = [found]
        if self.ensemble:
            by_member = [self.results(own, batch, False, given) for own in self._members]
        return found, judge(self.trust, self.training, given, found, by_member)

    def assess(self, source: Path, values: Mapping[str, float]) -> Assessment:
        from hpc_train.problems.steady.predict.cases import Cases  # It is slow to import.

        training = self.training
        inputs = {name: own for name, own in values.items() if name in training.parameters}
        cases = Cases(source, training, inputs, Pose())
        if len(cases.names) + len(cases.refusals) > 1:
            raise InputError(f"{source} holds several cases. Name one of them.")
        (case,) = cases
        found, judged = self.judged(case.given)
        scaled, count = scaled_targets(training, case.given, found), len(training.layout.fields)
        centres = np.stack(np.meshgrid(*training.canvas.axes, indexing="ij"), -1)
        centres = centres.reshape(-1, training.layout.dim)
        fields = np.reshape(scaled[:count], (count, len(centres))).T
        fields = fields * fluid_of(training, case.given).reshape(-1, 1)
        return Assessment(
            judged.estimate.error.item(),
            judged.estimate.features,
            judged.estimate.signals,
            [*case.warnings, *judged.warnings],
            sketch(centres, fields),
            np.concatenate([distribution(fields), np.arcsinh(scaled[count:])]),
        )

    def checked_input(self, name: str, value: Tensor) -> tuple[Tensor, bool]:
        layout = self.training.layout
        grid, dim = self._grid, layout.dim
        field = value.double() if layout.offset(name) else value.float()
        if field.dim() <= 1 and name != SDF:  # One number per sample.
            field = field.reshape(*field.shape, *[1] * dim).expand(*field.shape, *grid)
        if field.shape[-dim:] != grid or field.dim() > dim + 1:
            raise InputError(
                f"{name} has the shape {tuple(field.shape)}, and the run needs {grid}, or "
                "that with a batch axis in front."
            )
        is_mixed = name == SDF and field.any() and not field.all()
        if is_mixed and ((field == 0) | (field == field.max())).all():
            raise InputError(
                "SDF has two values, like a mask. Give the signed distance to the walls, positive "
                "in the fluid; `hpc-train predict` takes masks."
            )
        return (field, True) if field.dim() > dim else (field[None], False)

    def plan_predict(self, request: PredictRequest) -> PredictJob:
        # It imports the solver, which is slow to import, and which only this command needs.
        from hpc_train.problems.steady.predict.job import FlowJob

        return FlowJob(self, self.judged, self.training, request)

    def plan_export(self) -> ExportPlan:
        layout, statistics = self.training.layout, self.training.statistics
        check_export_precision(layout, statistics)
        for part in self.model.modules():
            if isinstance(part, _FieldsByName):
                part.in_float32 = True
        if other := self._other:
            if layout.walls == "mask":
                raise InputError(
                    "--grid: the run's walls came from masks, and an exported file cannot derive "
                    "their distance. Use `hpc-train predict --grid`, or load_surrogate."
                )
            layout, statistics = other.layout, other.statistics
            self.model = RegriddedFields(self.model, other).eval()
        return ExportPlan(
            partial(plausible_inputs, layout, statistics),
            {name: statistics.fields[name]["std"] for name in layout.targets},
            export_metadata(self.training, other),
            stacked=True,
            numbers=layout.numbers,
        )

    def latent_reader(self, splits: Sequence[str], layer: str | None) -> LatentReader:
        return FlowLatents(self.surrogate, self.training, self._saved, splits, layer)


class _FieldsByName(nn.Module):
    def __init__(self, model: Surrogate) -> None:
        super().__init__()
        self.model = model
        self.in_float32 = False  # An exported model has no float64, even for a large offset.

    def forward(self, batch: Batch) -> Batch:
        model, layout = self.model, self.model.layout
        physical = torch.stack([batch[name] for name in layout.given], 1)
        given = model.shifted(physical)
        if self.in_float32 and layout.offsets:
            *_, flow = model.by_level(given)
            fields = zip(layout.targets, flow.unbind(1), strict=True)
            flow = torch.stack([field + layout.offset(name) for name, field in fields], 1)
            flow = model.masked_targets(flow, physical)
        else:
            flow = model(given)
        return model.by_name(flow)
