"""A step in time on one mesh, in physical units, with the loads on its wall."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from hpc_train.datasets.loader import Batch
from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.geometry.loads import integrate_loads
from hpc_train.problems.mesh.unsteady.cases import CODE, make_case
from hpc_train.problems.mesh.unsteady.miss_scales import scales_by_frame
from hpc_train.problems.mesh.unsteady.model import ModeModel
from hpc_train.problems.mesh.unsteady.reading import place_counts
from hpc_train.problems.rollouts.predict.step import PhysicalStep


class MeshStep(PhysicalStep):
    """A target is on `(batch, history, point)` or `(..., face)`, and a parameter on `(batch,)`.

    Without a `shot`, whose geometry and input fields it keeps, it only names its inputs.
    """

    def __init__(self, model: ModeModel, shot: MeshShot | None = None) -> None:
        self._encoding = model.modes.encoding
        self._layout = layout = self._encoding.layout
        super().__init__(model, layout.targets.all)
        self.dtypes |= dict.fromkeys(layout.inputs.scalars, torch.float64)
        if shot is None:
            return
        self._shot, (self._points, self._faces) = shot, place_counts(shot, layout)
        case, wall = make_case(shot, model.modes), shot.wall
        self._case_names = list(case)
        on_wall = {"centres": wall.centres, "normals": wall.normals, "areas": wall.force_areas}
        for name, values in (case | on_wall).items():
            self.register_buffer(name, torch.tensor(values, device=model.peaks.device))

    def size_of(self, target: str) -> int:
        return self._faces if target in self._layout.targets.faces else self._points

    def case(self, named: Batch) -> Batch:
        count = named[self.targets[0]].shape[0]
        fixed = ((name, getattr(self, name)) for name in self._case_names)
        case = {name: own.expand(count, *own.shape) for name, own in fixed}
        code = self._parameter_code(named)
        return case | {CODE: torch.cat([*code, case[CODE][:, len(code) :]], 1)}

    def _parameter_code(self, named: Batch) -> list[Tensor]:
        """Each entry of `ParameterScaling.code` is linear in a parameter or in its logarithm."""
        scaling, names = self._encoding.parameters, self._layout.inputs.scalars
        entries = [(n, False) for n in scaling.varied] + [(n, True) for n in scaling.logarithmic]
        ends, code = zip(scaling.code(scaling.low), scaling.code(scaling.high), strict=True), []
        for (n, is_logarithm), own_ends in zip(entries, ends, strict=True):
            value = named[names[n]].double()
            # ONNX would round Python numbers to float32.
            low, high, first, last = map(
                value.new_tensor, (scaling.low[n], scaling.high[n], *own_ends)
            )
            if is_logarithm:
                value, low, high = value.log(), low.log(), high.log()
            code.append((first + (last - first) * (value - low) / (high - low)).float()[:, None])
        return code

    def to_places(self, name: str, values: Tensor) -> Tensor:
        is_on_faces = name in self._layout.targets.faces
        return functional.pad(values, (self._points, 0) if is_on_faces else (0, self._faces))

    def from_places(self, name: str, values: Tensor) -> Tensor:
        first = self._points if name in self._layout.targets.faces else 0
        return values[..., first : first + self.size_of(name)]

    def restored(self, state: Tensor, live: Tensor) -> Batch:
        fields = super().restored(state, live)
        stresses = {name: fields[name].double() for name in self._layout.targets.faces}
        centres, normals, areas = map(self.get_buffer, ("centres", "normals", "areas"))
        return fields | integrate_loads(centres, normals, areas, stresses, self._shot.reference)

    def miss_scales(self, values: Mapping[str, Array]) -> dict[str, Array]:
        return scales_by_frame(self._encoding, self._shot, values)
