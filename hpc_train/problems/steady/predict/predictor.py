"""The predictor of steady flow on a grid. It needs no data set: the checkpoint has all it uses."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from hpc_train.datasets.fluid_side import warn_of_guessed_side
from hpc_train.datasets.layout import SDF, Layout, grid_text
from hpc_train.datasets.loader import Batch
from hpc_train.datasets.offsets import float32_error
from hpc_train.datasets.statistics import Statistics
from hpc_train.distributed.console import say
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import periodic_names
from hpc_train.problems.array_predictor import ArrayPredictor
from hpc_train.problems.latents import LatentReader
from hpc_train.problems.predictor import ExportPlan, PredictJob, PredictRequest
from hpc_train.problems.steady.model import Surrogate
from hpc_train.problems.steady.options import SteadyOptions
from hpc_train.problems.steady.periodicity import DISTANCE_WRAPS
from hpc_train.problems.steady.predict.latents import FlowLatents
from hpc_train.problems.steady.predict.training_range import TrainingRange
from hpc_train.problems.steady.seen_cases import seen_cases
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.util.errors import InputError

_NOTICED, _TOO_COARSE = 1e-3, 0.1  # Rounding errors, as shares of a field's variation.


class FlowPredictor(ArrayPredictor):
    predict_flags = ("set", "reynolds", "refine", "angle", "chord", "position", "span")
    positional_input = SDF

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
        _check_export_precision(layout, statistics)
        for part in self.model.modules():
            if isinstance(part, _FieldsByName):
                part.in_float32 = True
        return ExportPlan(
            partial(_plausible_inputs, layout, statistics),
            {name: statistics.fields[name]["std"] for name in layout.targets},
            _export_metadata(self.training),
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


def _plausible_inputs(layout: Layout, statistics: Statistics, count: int) -> Batch:
    """Each sample has a ball of its own, and smooth other fields, within the training ranges."""
    random = torch.Generator().manual_seed(count)

    def draw(low: float, high: float) -> float:
        return low + (high - low) * torch.rand((), generator=random).item()

    axes = torch.meshgrid(*(torch.linspace(0, 1, cells) for cells in layout.grid), indexing="ij")
    sides = [cells * step for cells, step in zip(layout.grid, statistics.spacing, strict=True)]

    def field(name: str) -> Tensor:
        low, high = (statistics.fields[name][end] for end in ("low", "high"))
        if name == SDF:
            offsets = [(a - draw(0.3, 0.7)) * side for a, side in zip(axes, sides, strict=True)]
            from_centre = torch.stack(offsets).square().sum(0).sqrt()
            return (from_centre - draw(0.1, 0.25) * min(sides)).clip(low, high)
        wave = torch.stack([axis * draw(-4, 4) for axis in axes]).sum(0).sin()
        return low + (high - low) * (draw(0.1, 0.9) + 0.1 * wave)

    samples = [{name: field(name) for name in layout.given} for _ in range(count)]
    return {name: torch.stack([sample[name] for sample in samples]) for name in layout.given}


def _check_export_precision(layout: Layout, statistics: Statistics) -> None:
    """An exported model takes and gives float32, in which a large offset leaves few digits."""
    typical = statistics.typical(layout.targets)
    for name, offset in layout.offsets:
        variation = typical.get(name, statistics.fields[name]["std"])
        share = float32_error(offset) / variation if variation else 0
        found = (
            f"{name} lies near {offset:.7g} and varies by {variation:.2g}, so the float32 of an "
            f"exported model rounds it by {share:.1%} of that."
        )
        if share > _TOO_COARSE:
            raise InputError(
                f"{found} Use `hpc-train predict` or load_surrogate, which keep the variation, or "
                f"train on {name} relative to a reference value."
            )
        if share > _NOTICED:
            say(f"Warning: {found} `hpc-train predict` and load_surrogate do not.")


def _export_metadata(training: TrainingRange) -> dict[str, Any]:
    layout, frame, fields = training.layout, training.frame, training.statistics.fields
    axes = list(frame.coordinates(layout.grid))
    described = {name: frame.attributes(name) for name in (*layout.given, *layout.targets, *axes)}
    return {
        "axes": axes,
        "grid": layout.grid,
        "origin": frame.origin,
        "spacing": frame.spacing,
        "sdf_scale": training.sdf_scale,
        "units": {name: own["units"] for name, own in described.items()},
        "long_names": {name: own["long_name"] for name, own in described.items()},
        "masked": layout.masked,
        "periodic": periodic_names(layout.periodic),
        "input_ranges": {
            name: [fields[name]["low"], fields[name]["high"]] for name in layout.given
        },
    }
