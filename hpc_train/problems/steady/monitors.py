"""Following a flow model as it trains: probes, predictions for fixed geometry, and figures."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hpc_train.datasets.detect_layout import geometries
from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.loader import Batch
from hpc_train.datasets.reader import Reader
from hpc_train.geometry.coordinates import Frame, unlocated
from hpc_train.geometry.grids import Array
from hpc_train.problems.fields import velocity_columns
from hpc_train.problems.steady.scoring import flow_schema
from hpc_train.problems.steady.task import FlowTask
from hpc_train.runfiles.prediction_writer import prediction_file
from hpc_train.training.hooks import Monitor, Observation, View
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError

MOST_GEOMETRIES = 256
_FIXED_SAMPLES = 4


def _batch_of(task: FlowTask, split: str, indices: Sequence[int]) -> Batch:
    device = task.model.target_unit.device
    batch = task.collate([task.splits[split][index] for index in indices])
    return {name: values.to(device) for name, values in batch.items()}


def _monitored_split(task: FlowTask) -> str:
    return "validation" if "validation" in task.splits else "train"


def _by_target(layout: Layout, fields: Array) -> dict[str, Array]:
    return {name: layout.restored(name, fields[n]) for n, name in enumerate(layout.fields)}


class _SampleMonitor(Monitor):
    def __init__(self, task: FlowTask, sample: int) -> None:
        count = len(task.splits[_monitored_split(task)])
        if not isinstance(sample, int) or not 0 <= sample < count:
            raise ValueError(f"sample must be from 0 to {count - 1}")
        self._task = task
        self._given = _batch_of(task, _monitored_split(task), [sample])["given"]

    def _predict(self) -> Tensor:
        flow: Tensor = self._task.model(self._given)
        return flow[0]


class Probe(_SampleMonitor):
    """The predicted targets in one cell."""

    def __init__(
        self,
        task: FlowTask,
        x: float = 0.75,
        y: float = 0.5,
        z: float = 0.5,
        sample: int = 0,
        label: str = "probe",
    ) -> None:
        super().__init__(task, sample)
        if not all(0 <= share <= 1 for share in (x, y, z)):
            raise ValueError("x, y and z are shares of the domain, from 0 to 1")
        grid, self._label = task.model.layout.grid, label
        shares = (z, y, x)[-len(grid) :]
        self._cell = [min(n - 1, int(n * share)) for n, share in zip(grid, shares, strict=True)]

    def measure(self, view: View) -> Mapping[str, float]:
        values = self._predict().movedim(0, -1)[tuple(self._cell)].tolist()
        names = self._task.model.layout.targets
        return {f"{self._label}_{name}": value for name, value in zip(names, values, strict=True)}


class MassFlux(_SampleMonitor):
    """The flux along x through the first and the last column, and the worst loss on the way."""

    def __init__(self, task: FlowTask, sample: int = 0) -> None:
        super().__init__(task, sample)
        columns = velocity_columns(task.model.layout.fields, task.model.layout.dim)
        if columns is None:
            raise ValueError("it needs the whole velocity among the targets")
        self._along_x, self._area = columns[-1], float(np.prod(task.spacing[:-1]))

    def measure(self, view: View) -> Mapping[str, float]:
        flux = self._predict()[self._along_x].flatten(0, -2).sum(0) * self._area
        imbalance = (flux - flux[0]).abs().max() / flux[0].abs() if flux[0] else torch.nan
        return {
            "mass_flux_in": float(flux[0]),
            "mass_flux_out": float(flux[-1]),
            "mass_flux_imbalance": float(imbalance),
        }


class Inferencer:
    """Writes the predictions for the shots in `source`, or else for a few of the run's own."""

    def __init__(self, task: FlowTask, source: Path | None, folder: Path, frame: Frame) -> None:
        self._task, self._folder, self._frame = task, folder, frame
        if source is None:
            split = _monitored_split(task)
            shots = task.splits[split].shots[:_FIXED_SAMPLES]
            self._given = _batch_of(task, split, range(len(shots)))["given"].cpu()
        else:
            layout, shots = geometries(source, task.model.layout)
            if len(shots) > MOST_GEOMETRIES:
                raise InputError(
                    f"inferencer: {source} holds {len(shots)} shots, and the limit is "
                    f"{MOST_GEOMETRIES}. Use `hpc-train infer` for a whole set."
                )
            with closing(Reader(layout)) as reader:
                self._given = torch.from_numpy(np.stack([reader.read(s)["given"] for s in shots]))
        self._names = [shot.name for shot in shots]

    def __call__(self, view: View) -> Observation:
        model, at = self._task.model, view.position
        layout = model.layout
        schema = flow_schema(layout, self._frame, ["_hat"])
        make_folder(self._folder)
        path = self._folder / f"predictions_epoch_{at.epoch:03}_step_{at.step:08}.h5"
        attributes = {"epoch": at.epoch, "step": at.step}
        with prediction_file(path, len(self._names), schema, attributes) as file:
            for name, given in zip(self._names, self._given.split(1), strict=True):
                flow = model(given.to(model.target_unit.device)).cpu()
                fields = [*model.by_name(flow).values()]
                fields += [given[:, layout.given.index(SDF)]] if layout.masked else []
                arrays = {n: f.numpy() for n, f in zip(schema.fields, fields, strict=True)}
                file.append([name], arrays)
        return Observation()


class Figures:
    """Truth, prediction and error of each split's first labelled sample, on each level."""

    def __init__(self, task: FlowTask, folder: Path) -> None:
        if not task.model.layout.fields:
            raise InputError("figures_every draws fields, and no target is one. Leave it out.")
        self._task, self._folder = task, folder
        finest = f"targets{task.model.layout.levels - 1}"
        self._samples = {
            split: next((index for index in range(len(data)) if data[index][finest].any()), 0)
            for split, data in task.splits.items()
        }

    def __call__(self, view: View) -> Observation:
        # Matplotlib is slow to import.
        from hpc_train.problems.painter import PredictedFlow, paint_flow
        from hpc_train.util.plotting.style import save_figure

        model, at, figures = self._task.model, view.position, {}
        make_folder(self._folder)
        for split, index in self._samples.items():
            batch = _batch_of(self._task, split, [index])
            shot = self._task.splits[split].shots[index].name
            outputs = model.by_level(batch["given"])
            for level, flow in zip(model.network.levels, outputs, strict=True):
                fields = (batch[f"targets{level}"], flow, batch[f"fluid{level}"])
                truth, predicted, fluid = (field[0].cpu().numpy() for field in fields)
                name = f"{split}_lv{level}"
                figures[name] = self._folder / f"{name}_epoch_{at.epoch:03}_step_{at.step:08}.png"
                title = f"{shot} ({split}), level {level}, epoch {at.epoch}, step {at.step}"
                ours, true = (_by_target(model.layout, own) for own in (predicted, truth))
                cells = unlocated((1.0,) * model.layout.dim)
                # A coarse level has no distance field. This one is 0 at the faces of its solids.
                shown = PredictedFlow(cells, fluid[0] - 0.5, ours, true)
                # Streamlines would take longer than the rest of the picture.
                save_figure(paint_flow(shown, heading=[title], streamlines=False), figures[name])
        return Observation(figures=figures)
