"""The predictor of flow in time on a grid."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hpc_train.datasets.layout import SDF, grid_text
from hpc_train.datasets.loader import Batch
from hpc_train.geometry.grids import periodic_names
from hpc_train.problems.mirroring import negated_fields
from hpc_train.problems.predictor import ExportPlan, PredictJob, PredictRequest
from hpc_train.problems.rollouts.predict.job import RolloutJob
from hpc_train.problems.rollouts.predict.predictor import RolloutPredictor, with_one_batch_size
from hpc_train.problems.rollouts.predict.step import PhysicalStep
from hpc_train.problems.rollouts.scaling import SCALING, StateScaling
from hpc_train.problems.rollouts.space import LIVE, Case
from hpc_train.problems.unsteady.encoding import ENCODING, INPUTS, GridEncoding
from hpc_train.problems.unsteady.model import GridModel
from hpc_train.problems.unsteady.options import UnsteadyOptions
from hpc_train.problems.unsteady.predict.sources import GridSources
from hpc_train.problems.unsteady.training_range import input_warnings
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.util.errors import InputError

_FAR_FROM_ZERO = 100  # Of an input's deviation. Beyond it, float32 would lose the variation.


class GridStep(PhysicalStep):
    """A target is on `(batch, history, *grid)`, and an input on `(batch, *grid)` or `(batch,)`."""

    def __init__(self, model: GridModel, options: UnsteadyOptions) -> None:
        encoding = self._encoding = model.encoding
        self._negated: tuple[str, ...] = ()
        if options.mirror and options.mirror != "none":
            self._negated = negated_fields(options.mirror, encoding.layout, options.mirror_negate)
        super().__init__(model, encoding.layout.targets)
        inputs = zip(encoding.layout.given, encoding.centres, encoding.deviations, strict=True)
        for name, centre, deviation in inputs:
            is_far = deviation and abs(centre) > _FAR_FROM_ZERO * deviation
            self.dtypes[name] = torch.float64 if is_far else torch.float32

    def case(self, named: Batch) -> Batch:
        layout, first = self._encoding.layout, named[self.targets[0]][:, :1]
        live = named[SDF][:, None] > 0 if layout.masked else torch.ones_like(first).bool()
        fields = [first[:, :0].float()]  # There may be no input.
        for name, centre in zip(layout.given, self._encoding.centres, strict=True):
            values = named[name].double()
            if values.dim() == 1:
                values = values.reshape(-1, *[1] * (layout.dim + 1)).expand_as(first)
            else:  # As in a file, a gap in a solid counts as 0.
                values = values[:, None]
                values = (
                    values if name == SDF else torch.where(live | (values == values), values, 0)
                )
            # ONNX would round a Python number to float32.
            fields.append((values - values.new_tensor(centre)).float())
        return {LIVE: live, INPUTS: torch.cat(fields, 1)}

    def input_warnings(self, case: Case) -> Iterable[str]:
        centres = np.reshape(self._encoding.centres, (-1, *[1] * self._encoding.layout.dim))
        return input_warnings(self._encoding, self._negated, case[INPUTS] + centres, case[LIVE][0])


class GridPredictor(RolloutPredictor):
    def __init__(self, saved: Checkpoint, options: UnsteadyOptions, device: torch.device) -> None:
        self._encoding, self._options = saved.read(ENCODING, GridEncoding), options
        with torch.random.fork_rng(devices=[]):
            model = GridModel(self._encoding, saved.read(SCALING, StateScaling), options).float()
        super().__init__(saved, options, device, GridStep(model, options))
        layout, frame = self._encoding.layout, self._encoding.frame
        self._sdf_scale = frame.sdf_scale([self._encoding.cell]) if layout.masked else 1.0
        self.domain = f" on {grid_text(layout.grid)} cells, in steps of {self.time_step:g}"
        self.public_attributes = {
            **self.public_attributes,
            "grid": layout.grid,
            "coordinates": frame.coordinates(layout.grid),
            "sdf_scale": self._sdf_scale,
        }

    def begin(self, inputs: dict[str, Any]) -> tuple[PhysicalStep, Batch, bool]:
        layout, named, axes = self._encoding.layout, self.tensors(inputs, self.inputs), {}
        for name in self.targets:
            named[name] = self.checked_frames(name, named[name], layout.grid)
            axes[name] = layout.dim + 1
        for name in layout.given:
            axes[name] = self._axes_of_input(name, named[name])
        batch, is_batch = with_one_batch_size(named, axes)
        fields = self.model.case(batch)[INPUTS].unbind(1)
        for name, field in zip(layout.given, fields, strict=True):
            if not field.isfinite().all():
                raise InputError(f"{name} is NaN or infinite in places. Give every cell a value.")
        return self.model, batch, is_batch

    def _axes_of_input(self, name: str, value: Tensor) -> int:
        grid = self._encoding.layout.grid
        if value.dim() <= 1 and name != SDF:
            return 0
        if value.shape[-len(grid) :] != grid or value.dim() > len(grid) + 1:
            raise InputError(
                f"{name} has the shape {tuple(value.shape)}, and the run needs {grid}, or that "
                "with a batch axis in front."
            )
        if name == SDF and not (value > 0).flatten(-len(grid)).any(-1).all():
            raise InputError("SDF leaves no fluid cell. It must be positive in the fluid.")
        if name == SDF and not value.all() and ((value == 0) | (value == value.max())).all():
            raise InputError(
                "SDF has two values, like a mask. Give the signed distance to the walls, positive "
                "in the fluid; `hpc-train predict` takes masks."
            )
        return len(grid)

    def plan_predict(self, request: PredictRequest) -> PredictJob:
        return RolloutJob(self, request, GridSources(request, self._encoding, self._options))

    def plan_export(self) -> ExportPlan:
        encoding = self._encoding
        layout, frame = encoding.layout, encoding.frame
        axes = list(frame.coordinates(layout.grid))
        described = {name: frame.attributes(name) for name in (*self.inputs, *axes)}
        ranges = zip(layout.given, encoding.lows, encoding.highs, strict=True)
        metadata = {
            "axes": axes,
            "grid": layout.grid,
            "origin": frame.origin,
            "spacing": frame.spacing,
            "sdf_scale": self._sdf_scale,
            "units": {name: own["units"] for name, own in described.items()},
            "long_names": {name: own["long_name"] for name, own in described.items()},
            "masked": layout.masked,
            "periodic": periodic_names(layout.periodic),
            "parameters": encoding.parameters,
            "input_ranges": {name: [low, high] for name, low, high in ranges},
        }
        return self.export_plan(self._example, metadata)

    def _example(self, count: int) -> Batch:
        """Smooth waves that drift, round a ball, with inputs in their training ranges."""
        encoding, scaling = self._encoding, self.scaling
        layout, random = encoding.layout, torch.Generator().manual_seed(count)
        cells = torch.meshgrid(*map(torch.arange, layout.grid), indexing="ij")
        places = torch.stack(cells, -1).double() / torch.tensor(layout.grid)

        def draw(*shape: int) -> Tensor:
            return torch.rand(count, *shape, generator=random, dtype=torch.float64)

        def phases() -> Tensor:
            return (places @ (12 * draw(layout.dim) - 6).T).movedim(-1, 0)

        named = {}
        for n, name in enumerate(self.targets):
            own = phases()
            frames = [(own + scaling.changes[n] * k).sin() for k in range(self.pace.history)]
            named[name] = scaling.offsets[n] + scaling.scales[n] * torch.stack(frames, 1)
        for name, low, high in zip(layout.given, encoding.lows, encoding.highs, strict=True):
            if name == SDF:
                centres = 0.3 + 0.4 * draw(*[1] * layout.dim, layout.dim)
                distance = ((places - centres) * torch.tensor(layout.grid)).norm(dim=-1)
                named[name] = encoding.cell * (distance - min(layout.grid) / 6)
            else:
                share = draw() if name in encoding.parameters else (1 + phases().sin()) / 2
                named[name] = low + (high - low) * share
        return {name: own.to(self.model.dtypes[name]) for name, own in named.items()}
