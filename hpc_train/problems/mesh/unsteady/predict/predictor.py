"""The predictor of flow in time on meshes."""

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hpc_train.datasets.loader import Batch
from hpc_train.distributed.console import say
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.problems.mesh.history import ShotHistory
from hpc_train.problems.mesh.predict.arrays import checked_array
from hpc_train.problems.mesh.predict.case_values import CaseValues
from hpc_train.problems.mesh.predict.training_range import TrainingRange
from hpc_train.problems.mesh.unsteady.model import ModeModel
from hpc_train.problems.mesh.unsteady.modes import Modes
from hpc_train.problems.mesh.unsteady.options import UnsteadyMeshOptions
from hpc_train.problems.mesh.unsteady.predict.inputs import MeshTrajectory, TrajectoryInputs
from hpc_train.problems.mesh.unsteady.predict.sources import MeshSources
from hpc_train.problems.mesh.unsteady.predict.step import MeshStep
from hpc_train.problems.predictor import ExportPlan, PredictJob, PredictRequest
from hpc_train.problems.rollouts.predict.job import RolloutJob
from hpc_train.problems.rollouts.predict.predictor import RolloutPredictor, with_one_batch_size
from hpc_train.problems.rollouts.predict.starts import require_first_frames
from hpc_train.problems.rollouts.predict.step import PhysicalStep
from hpc_train.problems.rollouts.scaling import SCALING, StateScaling
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.util.errors import InputError

_CASE = "case"


class _AnyParameters(CaseValues):
    """An exported step takes its parameters as inputs, so its case need not state them."""

    def _set_parameters(self, case: MeshCase, row: Mapping[str, float]) -> None:
        pass

    def complete(self, case: MeshCase, *, is_imported: bool = False) -> None:
        super().complete(case, is_imported=is_imported)
        # Only now, so that no reference value follows from a stand-in.
        for name in self._training.layout.inputs.scalars:
            case.shot.parameters[name] = self._training.parameters[name][0]


class MeshRolloutPredictor(RolloutPredictor):
    predict_flags = (*RolloutPredictor.predict_flags, "parameters", "reference", "walls")
    positional_input = _CASE

    def __init__(self, saved: Checkpoint, options: UnsteadyMeshOptions, device: torch.device):
        modes, self._options = Modes.of_run(saved), options
        with torch.random.fork_rng(devices=[]):
            self._network = ModeModel(modes, saved.read(SCALING, StateScaling), options).float()
        super().__init__(saved, options, device, MeshStep(self._network))
        self._training = TrainingRange(modes.encoding, ShotHistory.of(saved))
        self._parameters = modes.encoding.layout.inputs.scalars
        self._exported: MeshTrajectory | None = None
        self.inputs = (_CASE, *self.inputs)
        self.domain = f" on {modes.encoding.layout.dim}-D meshes, in steps of {self.time_step:g}"

    def begin(self, inputs: dict[str, Any]) -> tuple[PhysicalStep, Batch, bool]:
        """A case gives the mesh, and the frames and parameters that the call does not."""
        path, reference = inputs.pop(_CASE, None), inputs.pop("reference", {})
        if not isinstance(path, str | os.PathLike):
            raise InputError(
                "Give the path of a mesh trajectory or an OpenFOAM case, for its mesh."
            )
        if not isinstance(reference, Mapping):
            raise InputError('reference must be a dict, such as {"speed": 1, "area": 1}.')
        frames = {name: inputs.pop(name) for name in self.targets if name in inputs}
        numbers = {name: _number(name, value) for name, value in inputs.items()}
        text = ",".join(f"{name}={value}" for name, value in reference.items())
        own = self._read(Path(path).expanduser(), CaseValues(self._training, numbers, None, text))
        step = MeshStep(self._network, own.case.shot)
        step.warnings = self._warnings(own.case)
        parameters = {
            name: inputs.get(name, own.case.shot.scalars[name]) for name in self._parameters
        }
        named = self.tensors((frames or self._first_frames(own)) | parameters, list(step.dtypes))
        for name in self.targets:
            named[name] = self.checked_frames(name, named[name], (step.size_of(name),))
        return step, *with_one_batch_size(
            named, {name: 2 * (name in self.targets) for name in named}
        )

    def _read(self, path: Path, values: CaseValues) -> MeshTrajectory:
        inputs = TrajectoryInputs(self._training, values, self._options.rename)
        first, *others = inputs.find(path)
        if others:
            raise InputError(f"{path} holds {len(others) + 1} cases. Name one of them.")
        return inputs.read(first)

    def _warnings(self, case: MeshCase) -> list[str]:
        return [*case.warnings.values(), *self._training.warnings(case.shot)]

    def _first_frames(self, own: MeshTrajectory) -> dict[str, Any]:
        require_first_frames(own.given.source.path, own.times, self.pace, self.history)
        return own.frames(self.model.targets, 0, self.pace.history, self.pace.stride)

    def plan_predict(self, request: PredictRequest) -> PredictJob:
        sources = MeshSources(request, self._training, self._network.modes, self._options)
        return RolloutJob(self, request, sources)

    def fix_mesh(self, case: Path) -> None:
        self._exported = self._read(case, _AnyParameters(self._training, {}))
        for text in self._training.warnings(self._exported.case.shot):
            say(f"Warning: {text}")

    def plan_export(self) -> ExportPlan:
        if self._exported is None:
            raise InputError(
                "A step on a mesh is exported for one mesh, since it holds the interpolation "
                "between that and the run's own. Name a trajectory or an OpenFOAM case with --case."
            )
        shot, scaling = self._exported.case.shot, self._network.modes.encoding.parameters
        self.model = step = MeshStep(self._network, shot).eval()
        frames = self._exported.frames(step.targets, 0, 1, 1)
        ranges = dict(
            zip(self._parameters, zip(scaling.low, scaling.high, strict=True), strict=True)
        )

        def example(count: int) -> Batch:
            """The case's first frame, somewhat changed, at parameters in their training ranges."""
            random = torch.Generator().manual_seed(count)
            gains = 0.9 + 0.1 * torch.rand(count, self.pace.history, 1, generator=random).double()
            named = {
                name: offset + gains * (torch.tensor(frames[name]) - offset)
                for name, offset in zip(step.targets, self.scaling.offsets, strict=True)
            }
            for name, (low, high) in ranges.items():
                named[name] = low + (high - low) * torch.rand(count, generator=random).double()
            return {name: own.to(step.dtypes[name]) for name, own in named.items()}

        found = step(example(1))
        self.inputs, self.targets = tuple(step.dtypes), tuple(found)
        self.domain = f" on the mesh of {self._exported.given.name}, in steps of {self.time_step:g}"
        metadata = {"parameters": self._parameters, "input_ranges": ranges, "masked": False}
        plan = self.export_plan(example, metadata | {"reference": asdict(shot.reference)})
        return replace(plan, spreads={**plan.spreads, **_sizes_of_loads(found, step.targets)})


def _number(name: str, value: Any) -> float:
    return float(checked_array(name, value.detach() if isinstance(value, Tensor) else value))


def _sizes_of_loads(found: Batch, fields: tuple[str, ...]) -> dict[str, float]:
    """Forces are judged by the largest force, and coefficients by the largest coefficient."""
    sizes: dict[str, float] = {}
    for stem in ("force", "C"):
        names = [name for name in found if name.startswith(stem) and name not in fields]
        sizes |= dict.fromkeys(names, max((float(found[n].abs().max()) for n in names), default=0))
    return sizes
