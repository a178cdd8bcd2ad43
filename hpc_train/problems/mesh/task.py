"""The losses and errors of steady flow on meshes."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from hpc_train.datasets.loader import Batch, Samples
from hpc_train.models.blocks import child_blocks
from hpc_train.problems.mesh import samples
from hpc_train.problems.mesh.model import MeshModel, Outputs
from hpc_train.runfiles.names import HEADLINE
from hpc_train.training.task import Scores, Task

_WEIGHTS = {"fields": 1.0, "wall": 0.6, "force": 0.1, "scalars": 1.0}
_TINY = 1e-30  # Keeps the gradient of a root finite where the error is zero.


class MeshTask(Task):
    model: MeshModel
    selection_metric = HEADLINE
    collate = staticmethod(samples.collate)

    def __init__(self, splits: Mapping[str, Samples], model: MeshModel) -> None:
        self.splits, self.model = splits, model
        layout, scaling, device = model.encoding.layout, model.encoding.targets, model.means.device
        targets, self._features = layout.targets, len(model.means)
        self._names = [f"{HEADLINE}_{{split}}_{own.name}" for own in layout.quantities]
        members = [[n in own.columns for own in layout.quantities] for n in range(len(targets.all))]
        self._members = torch.tensor(members, dtype=torch.float32, device=device)
        self._force_shares = torch.tensor(scaling.force_shares, device=device)
        firsts = [targets.all[own.columns[0]] for own in layout.quantities]
        places = {"fields": targets.points, "wall": targets.faces, "scalars": targets.scalars}
        self._terms = {  # The quantities of each, which stand side by side.
            term: slice(own[0], own[-1] + 1)
            for term, names in places.items()
            if (own := [n for n, name in enumerate(firsts) if name in names])
        }
        self.weights = {term: _WEIGHTS[term] for term in self._terms}
        if scaling.loads:
            self.weights["force"] = _WEIGHTS["force"]
        self.load_errors = load_error_names(scaling.loads, layout.dim)
        self._evaluation_only = self.load_errors  # A step may draw too few faces to tell them.

    def score(self, batch: Batch) -> Scores:
        points, faces = (batch[name][..., : self._features] for name in ("points", "faces"))
        truth = batch | {name: batch[name][..., self._features :] for name in ("points", "faces")}
        if self.model.training:
            return self.compare(self.model(points, faces, batch["code"]), truth)
        # One case at a time, so that its scores do not depend on which others share its batch.
        scores = []
        for n, code in enumerate(batch["code"]):
            own = {name: values[n : n + 1] for name, values in truth.items()}
            for place in ("point", "face"):
                count = int(own[f"{place}_weights"].count_nonzero())
                own |= {name: own[name][:, :count] for name in (f"{place}s", f"{place}_weights")}
            rows = (points[n, : own["points"].shape[1]], faces[n, : own["faces"].shape[1]])
            found = self.model.whole(*rows, code)
            scores.append(self.compare(Outputs(*(values[None] for values in found)), own))
        return Scores(_joined([own.losses for own in scores]), _joined([s.metrics for s in scores]))

    def compare(self, found: Outputs, truth: Batch) -> Scores:
        """`truth` is a batch whose rows lack their features."""
        with torch.autocast(self._members.device.type, enabled=False):
            return self._compare(found, truth)

    def _compare(self, found: Outputs, truth: Batch) -> Scores:
        count, loads = found.faces.shape[2], self.model.encoding.targets.loads
        face_errors = found.faces - truth["faces"][..., :count]
        weighted = truth["face_weights"][..., None] * face_errors
        squares = [
            (truth["point_weights"][..., None] * (found.points - truth["points"]).square()).sum(1),
            (weighted * face_errors).sum(1),
            (found.scalars - truth["scalars"]).square(),
        ]
        varies = truth["sizes"] > 0
        errors = (torch.cat(squares, 1) @ self._members + _TINY).sqrt()
        errors = errors / truth["sizes"].where(varies, torch.inf)
        losses = {term: errors[:, own].mean(1) for term, own in self._terms.items()}
        shown = _nan_as_inf(errors).where(varies, torch.nan)
        metrics = {HEADLINE: shown.nanmean(1), **dict(zip(self._names, shown.T, strict=True))}
        if loads:
            per_error = truth["faces"][..., count:].unflatten(2, (count, len(loads)))
            load_errors = (weighted[..., None] * per_error).sum((1, 2))
            forces = load_errors[:, : len(self._force_shares)]
            losses["force"] = (forces.abs() / self._force_shares).mean(1)
            if not self.model.training:
                shown = _nan_as_inf(load_errors.abs()).where(truth["known_loads"], torch.nan)
                each = [shown[:, : forces.shape[1]].norm(dim=1), *shown[:, forces.shape[1] :].T]
                metrics |= dict(zip(self.load_errors, each, strict=True))
        return Scores(losses, metrics)

    def blocks(self) -> Mapping[str, Sequence[nn.Parameter]]:
        network, head = self.model.network, self.model.scalar_head
        own = child_blocks(getattr(network, "net", network)) if network else {}
        return own | ({"scalar_head": list(head.parameters())} if head else {})


def load_error_names(loads: Sequence[str], dim: int) -> list[str]:
    """Such as `force_error` and `Cd_error`; where only pressure is known, `Cd_pressure_error`."""
    return [f"{name.replace('force_x', 'force')}_error" for name in (*loads[:1], *loads[dim:])]


def _nan_as_inf(errors: Tensor) -> Tensor:
    """A broken prediction must spoil the mean, and NaN would be left out of it."""
    return errors.detach().nan_to_num(torch.inf, torch.inf)


def _joined(parts: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
