"""`MeshPredictor`: a run on meshes, or an ensemble, as a function of a geometry and parameters."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.body_measures import ANGLE, measure_body
from hpc_train.geometry.canvas import Pose
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import SHEAR, WALL_PRESSURE
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.sources import reading
from hpc_train.problems.mesh.estimating import estimate_case
from hpc_train.problems.mesh.familiarity import Familiarity
from hpc_train.problems.mesh.history import ShotHistory
from hpc_train.problems.mesh.layout import columns
from hpc_train.problems.mesh.model import MeshModel
from hpc_train.problems.mesh.options import MeshOptions
from hpc_train.problems.mesh.predict.arrays import (
    FACE_ARRAYS,
    GEOMETRY,
    checked_array,
    shot_of_arrays,
)
from hpc_train.problems.mesh.predict.case_values import CaseValues
from hpc_train.problems.mesh.predict.exporting import WholeCase, export_plan
from hpc_train.problems.mesh.predict.inputs import InputReader, check_case
from hpc_train.problems.mesh.predict.job import MeshJob
from hpc_train.problems.mesh.predict.placement import placement_of
from hpc_train.problems.mesh.predict.tensors import (
    shot_of_shape,
    with_tensors,
)
from hpc_train.problems.mesh.predict.training_range import TrainingRange
from hpc_train.problems.mesh.prediction import predict_tensors
from hpc_train.problems.mesh.tensor_shot import TensorShot
from hpc_train.problems.mesh.traits import some_rows
from hpc_train.problems.predictor import (
    Assessment,
    ExportPlan,
    Placement,
    PredictJob,
    Predictor,
    PredictRequest,
)
from hpc_train.problems.sketch import distribution, sketch
from hpc_train.problems.trust.estimate import Estimate
from hpc_train.runfiles.calibration import UNFAMILIARITY
from hpc_train.runfiles.ensemble import Ensemble, mean_and_spread
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.util.errors import InputError

_SKETCHED_POINTS = 4096
# Without a calibration of their own, these take that of the field that they follow from.
_CALIBRATED_AS = {"Cp": WALL_PRESSURE, "Cf": SHEAR[0]} | {f"Cf_{n[-1]}": n for n in SHEAR}


class MeshPredictor(Predictor):
    """`model` is what `export` traces. All else predicts in chunks, so that any mesh fits."""

    predict_flags = ("set", "parameters", "reference", "walls", "angle", "chord", "position")
    positional_input = "case"

    def __init__(self, saved: Checkpoint, options: MeshOptions, device: torch.device) -> None:
        super().__init__(saved, options.model_name, device)
        with torch.random.fork_rng([]):
            model = MeshModel.of_run(saved, options)
        self.load_weights(model, saved)
        self._members, self._rename = [model], options.rename
        self._training = training = TrainingRange(model.encoding, ShotHistory.of(saved))
        self.model = whole = WholeCase(model, training).eval()
        self.inputs, self.targets = whole.inputs, tuple(whole.target_axes)
        self.domain = f" on {training.layout.dim}-D meshes"

    def join(self, others: Sequence[Predictor], ensemble: Ensemble) -> None:
        known = ensemble.scales
        alike = {name: known[own] for name, own in _CALIBRATED_AS.items() if own in known}
        scales = dict.fromkeys(self.targets, 1.0) | alike | known
        super().join(others, replace(ensemble, scales=scales))
        self._members += [own._members[0] for own in others if isinstance(own, MeshPredictor)]

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """For a `case`'s path or for arrays. It warns of what lies outside the training data."""
        case = self._case_of(dict(inputs))
        shot, wall = case.shot, case.shot.wall
        given = (*inputs.values(), *inputs.get("reference", {}).values())
        first = next((own for own in given if isinstance(own, Tensor)), None)
        # With tensors, this serves for its checks and warnings, which need no points.
        found = self.predict_case(case, with_points=first is None)
        for text in case.warnings.values():
            warnings.warn(text, stacklevel=3)
        if first is not None:
            tensors = with_tensors(shot, inputs, self._training)
            found = {"points": tensors.points} | self._on_wall(tensors)
            return {name: own.to(first.device) for name, own in found.items()}
        places = dict(zip(FACE_ARRAYS, (wall.centres, wall.normals, wall.areas), strict=True))
        return {"points": shot.points, **places} | found

    def placement(
        self, source: Path, pose: Pose, values: Mapping[str, float], reference: str | None = None
    ) -> Placement:
        return placement_of(source, pose, values, reference, self._training)

    def loads_of_shape(
        self,
        faces: Tensor,
        values: Mapping[str, float | Tensor],
        reference: str | None = None,
        like: Tensor | None = None,
    ) -> dict[str, Tensor]:
        found = self._on_wall(shot_of_shape(faces, values, reference, like, self._training))
        return {name: own.to(faces.device) for name, own in found.items()}

    def _on_wall(self, shot: TensorShot) -> dict[str, Tensor]:
        """The prediction with its gradients, and the faces that its wall values are on."""
        wall = shot.wall
        places = dict(zip(FACE_ARRAYS, (wall.centres, wall.normals, wall.areas), strict=True))
        found = self._of_tensors(shot, self._members)
        return places | found | self._judged(shot, found, {})[1]

    def _judged(
        self, shot: TensorShot, found: Mapping[str, Tensor], stated: Mapping[str, float]
    ) -> tuple[Estimate, dict[str, Tensor]]:
        """The estimate with all warnings, and the numbers that it adds to the prediction."""
        estimate, numbers = estimate_case(self.trust, self._members, shot, found)
        unfamiliarity, texts = self._familiarity.of(shot, stated, with_shape=not self.trust.members)
        unfamiliarity = torch.maximum(unfamiliarity, estimate.unfamiliarity)
        numbers |= {} if UNFAMILIARITY in found else {UNFAMILIARITY: unfamiliarity}
        return replace(estimate, warnings=texts or estimate.warnings), numbers

    @cached_property
    def _familiarity(self) -> Familiarity:
        return self._training.familiarity(self.trust.seen(ANGLE))

    @torch.no_grad()
    def assess(self, source: Path, values: Mapping[str, float]) -> Assessment:
        layout, scaling = self._training.layout, self._training.encoding.targets
        inputs = {name: own for name, own in values.items() if name in layout.inputs.scalars}
        whole = self._case_of({"case": source, **inputs}).shot
        rows = some_rows(len(whole.points), _SKETCHED_POINTS)
        fields = {name: own[rows] for name, own in whole.point_fields.items()}
        shot = TensorShot.of(replace(whole, points=whole.points[rows], point_fields=fields), layout)
        found = self._of_tensors(shot, self._members)
        estimate = self._judged(shot, found, whole.scalars)[0]
        sketches, distributions, start, targets = [], [], 0, layout.targets
        for names, places in ((targets.points, shot.points), (targets.faces, shot.wall.centres)):
            table = columns({name: found[name].numpy() for name in names}, names, len(places))
            scaled = scaling.scaled(table, start)
            sketches.append(sketch(places.numpy(), scaled))
            distributions.append(distribution(scaled))
            start += len(names)
        numbers = np.array([found[name].item() for name in targets.scalars])
        distributions.append(np.arcsinh(scaling.scaled(numbers, start)))
        return Assessment(
            estimate.error.item(),
            estimate.features,
            estimate.signals,
            estimate.warnings,
            np.concatenate(sketches),
            np.concatenate(distributions),
        )

    def _case_of(self, given: dict[str, Any]) -> MeshCase:
        training, layout = self._training, self._training.layout
        path, reference = given.pop("case", None), given.pop("reference", {})
        if not isinstance(reference, Mapping):
            raise InputError('reference must be a dict, such as {"speed": 1, "area": 1}.')
        names = (*GEOMETRY, *layout.inputs.points, *layout.inputs.faces)
        arrays = {name: given.pop(name) for name in names if name in given}
        numbers = {name: float(checked_array(name, value)) for name, value in given.items()}
        text = ",".join(f"{name}={value}" for name, value in reference.items())
        values = CaseValues(training, numbers, reference=text)
        if path is None:
            case = MeshCase("", shot_of_arrays(arrays, training), list(range(layout.dim)))
            with reading(Path("The arrays")):
                values.complete(case)
            check_case(case, training, "The call")
            return case
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"A case is a path. Give arrays by name: {', '.join(self.inputs)}.")
        if extra := [name for name in arrays if name != "points" or layout.inputs.points]:
            raise InputError(f"{extra[0]} comes from the case. Give either a path or arrays.")
        reader = InputReader(training, values, self._rename)
        first, *others = reader.find(Path(path).expanduser())
        if others:
            raise InputError(f"{path} holds {len(others) + 1} cases. Name one of them.")
        case = reader.read(first)
        if arrays and layout.has_wall:
            case.shot.points = checked_array("points", arrays["points"], "point", layout.dim)
        elif arrays:
            raise InputError("The run has no walls, so give either a path or points.")
        return case

    @torch.no_grad()
    def predict_case(self, case: MeshCase, with_points: bool = True) -> dict[str, Any]:
        """Fields, wall values, scalars and loads by name. It adds to the case's warnings."""
        shot, layout = case.shot, self._training.layout
        if not all(model.is_pointwise for model in self._members):
            if layout.has_points and not len(shot.points):
                case.warnings["no points"] = (
                    f"{self.weights[0].model_name} saw points of the flow beside the wall in "
                    "training, and here it has none. Give a mesh, unless it treats each alone."
                )
        elif not with_points and layout.has_wall:
            shot = replace(shot, points=shot.points[:0])
        tensors = TensorShot.of(shot, layout)
        predicted = self._of_tensors(tensors, self._members)
        estimate, numbers = self._judged(tensors, predicted, shot.scalars)
        case.warnings |= {text: text for text in estimate.warnings}
        if (place := self._training.conditions.place) and not estimate.warnings:
            text = place.warning(measure_body(shot.wall.centres, shot.wall.force_areas))
            case.warnings |= {"place": text} if text else {}
        case.notes += [self.trust.note] if self.trust.note else []
        found = {name: own.numpy() for name, own in (predicted | numbers).items()}
        if lost := [name for name, values in found.items() if not np.isfinite(values).all()]:
            causes = "".join(f" {text}" for text in case.warnings.values())
            raise InputError(
                f"The predicted {lost[0]} of {case.name or 'the case'} is not finite.{causes}"
            )
        return {name: own if np.ndim(own) else float(own) for name, own in found.items()}

    @torch.no_grad()
    def predict_shot(self, shot: MeshShot, members: Sequence[MeshModel]) -> dict[str, Array]:
        found = self._of_tensors(TensorShot.of(shot, self._training.layout), members)
        return {name: own.numpy() for name, own in found.items()}

    def _of_tensors(self, shot: TensorShot, members: Sequence[MeshModel]) -> dict[str, Tensor]:
        found = [predict_tensors(model, shot) for model in members]
        if not self.ensemble:
            return found[0]
        means, deviations = {}, {}
        for name in list(found[0]):
            means[name], spread = mean_and_spread(torch.stack([own.pop(name) for own in found]))
            deviations[f"{name}_std"] = self.ensemble.scales.get(name, 1.0) * spread
        return means | deviations

    def plan_predict(self, request: PredictRequest) -> PredictJob:
        training = self._training
        values = CaseValues.of_request(training, request)
        reader = InputReader(training, values, self._rename, request.pose, request.walls)
        return MeshJob(self.predict_case, training, reader, request)

    def plan_export(self) -> ExportPlan:
        if not all(model.is_pointwise for model in self._members):
            raise InputError(
                f"{self.weights[0].model_name} cannot be exported, since your own network gets its "
                "points in random groups of the size that it was trained on. Use load_surrogate."
            )
        return export_plan(self._training, self._members, self.predict_shot)
