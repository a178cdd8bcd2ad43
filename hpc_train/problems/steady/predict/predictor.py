"""The predictor of steady flow on a grid. It needs no data set: the checkpoint has all it uses."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from hpc_train.datasets.fluid_side import warn_of_guessed_side
from hpc_train.datasets.layout import SDF, Layout, grid_text
from hpc_train.datasets.loader import Batch
from hpc_train.datasets.statistics import Statistics
from hpc_train.geometry.coordinates import Frame
from hpc_train.problems.array_predictor import ArrayPredictor
from hpc_train.problems.latents import LatentReader
from hpc_train.problems.predictor import ExportPlan, PredictJob, PredictRequest
from hpc_train.problems.steady.model import Surrogate
from hpc_train.problems.steady.options import SteadyOptions
from hpc_train.problems.steady.predict import exporting
from hpc_train.problems.steady.predict.latents import FlowLatents
from hpc_train.problems.steady.predict.training_range import TrainingRange
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.util.errors import InputError


class FlowPredictor(ArrayPredictor):
    predict_flags = ("set", "reynolds", "refine", "angle", "chord", "position", "span")
    positional_input = SDF

    def __init__(self, saved: Checkpoint, options: SteadyOptions, device: torch.device) -> None:
        super().__init__(saved, options.model_name, device)
        layout, statistics = saved.read("layout", Layout), saved.read("statistics", Statistics)
        self.training = TrainingRange(layout, statistics, saved.read("frame", Frame), options)
        warn_of_guessed_side(layout, statistics.solids)
        with torch.random.fork_rng(devices=[]):
            self.surrogate = Surrogate(layout, statistics, options).float()
        self.load_weights(self.surrogate, saved)
        # The weights and the optimiser's state need not stay in memory.
        self._saved = replace(saved, entries={**saved.entries, "model": None, "stepper": None})
        self.inputs, self.targets = layout.given, layout.targets
        self.model = _FieldsByName(self.surrogate).eval()
        self.domain = f" on {grid_text(layout.grid)} cells"
        self.public_attributes = {
            "grid": layout.grid,
            "coordinates": self.training.frame.coordinates(layout.grid),
            "sdf_scale": self.training.sdf_scale,
        }

    def checked_input(self, name: str, value: Tensor) -> tuple[Tensor, bool]:
        layout = self.training.layout
        grid, dim = layout.grid, layout.dim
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

        return FlowJob(self, self.training, request)

    def plan_export(self) -> ExportPlan:
        layout, statistics = self.training.layout, self.training.statistics
        exporting.check_precision(layout, statistics)
        for part in self.model.modules():
            if isinstance(part, _FieldsByName):
                part.in_float32 = True
        return ExportPlan(
            partial(exporting.plausible_inputs, layout, statistics),
            {name: statistics.fields[name]["std"] for name in layout.targets},
            exporting.metadata(self.training),
            stacked=True,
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
            flow = model.masked(torch.stack([f + layout.offset(n) for n, f in fields], 1), physical)
        else:
            flow = model(given)
        return dict(zip(layout.targets, flow.unbind(1), strict=True))
