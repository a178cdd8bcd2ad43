"""One update of the weights, the same on every rank."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from hpc_train.data.loader import Batch, Share
from hpc_train.distributed.communicator import Communicator
from hpc_train.probes.phases import PhaseClock
from hpc_train.training.meters import Meters
from hpc_train.training.task import Scores


@dataclass(frozen=True)
class Update:
    applied: bool  # False if the loss or a gradient was not finite; nothing has changed then.
    loss: float
    meters: Meters
    votes: list[float]


class Stepper:
    """First-order updates from the gradient of the global batch's mean loss.

    All gradients are views of one flat tensor, so an update needs a single allreduce. This also
    avoids Horovod's DistributedOptimizer, which refuses channels-last weights.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        comm: Communicator,
        clock: PhaseClock,
        *,
        metric_names: Sequence[str],
        clip_norm: float,
        fp16: bool,
        predivide: float,
    ) -> None:
        self._optimizer = optimizer
        self._comm = comm
        self._clock = clock
        self._metric_names = metric_names
        self._clip_norm = clip_norm
        self._fp16 = fp16
        self._predivide = predivide
        self._parameters = [p for p in model.parameters() if p.requires_grad]
        self._gradient, views = _flat_like(self._parameters)
        for parameter, view in zip(self._parameters, views, strict=True):
            parameter.grad = view

    def step(
        self,
        share: Share,
        score: Callable[[Batch], Scores],
        rate: float,
        votes: Callable[[], list[float]],
    ) -> Update:
        """Metrics and `votes` are summed over the ranks along with the gradient."""
        meters = Meters(self._metric_names, self._gradient.device)
        loss = meters.totals.new_zeros(1)
        self._gradient.zero_()
        for batch in share.micro_batches:
            scores = score(batch)
            (scores.loss * self._weight(share)).backward()
            loss += scores.loss.detach()
            meters.add(scores.metrics)
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        self._clock.switch("allreduce")
        message = torch.cat([loss, meters.totals.flatten(), loss.new_tensor(votes())])
        applied = self._reduce_and_apply(share, message)
        self._clock.switch(None)
        total, sums, agreed = message.cpu().tensor_split([1, 1 + meters.totals.numel()])
        meters.totals = sums.view_as(meters.totals)
        return Update(applied, total.item() / share.global_samples, meters, agreed.tolist())

    def _weight(self, share: Share) -> float:
        return 1 / share.global_samples

    def _reduce_and_apply(self, share: Share, message: Tensor) -> bool:
        """Sum `message`, whose first entry is the loss, and update unless it is not finite."""
        if self._fp16 or self._predivide != 1:
            # As in Horovod, what travels is a rank's mean gradient over the predivide factor.
            factor = self._comm.size / self._predivide
            travelling = (self._gradient * factor).to(torch.half if self._fp16 else torch.float)
            self._comm.sum_(travelling, message)
            self._gradient.copy_(travelling).div_(factor)
        else:
            self._comm.sum_(self._gradient, message)
        self._clock.switch("optimizer")
        norm = self._norm()
        if not math.isfinite(norm + message[0].item()):
            return False
        self._apply(norm)
        return True

    def _norm(self) -> float:
        return math.sqrt(self._gradient.dot(self._gradient).item())

    def _apply(self, norm: float) -> None:
        if 0 < self._clip_norm < norm:
            self._gradient.mul_(self._clip_norm / norm)
        self._optimizer.step()

    def state_dict(self) -> dict[str, Any]:
        """Every rank must call this; the result counts on rank 0."""
        return {"optimizers": [self._optimizer.state_dict()]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        saved = state["optimizers"]
        self._optimizer.load_state_dict(saved[self._comm.rank % len(saved)])


class AdasumStepper(Stepper):
    """Each rank steps on its own share, and Adasum merges the changes, tensor by tensor."""

    def _weight(self, share: Share) -> float:
        return 1 / share.own_samples

    @torch.no_grad()
    def _reduce_and_apply(self, share: Share, message: Tensor) -> bool:
        norm = self._norm()
        if not math.isfinite(norm):
            message[0] = math.nan
        self._comm.sum_(message)
        if not message[0].isfinite():
            return False
        self._clock.switch("optimizer")
        before = [parameter.clone() for parameter in self._parameters]
        if share.own_samples:
            self._apply(norm)
        kind = torch.half if self._fp16 else torch.float
        changes = [
            (new - old).to(kind).contiguous()
            for new, old in zip(self._parameters, before, strict=True)
        ]
        self._clock.switch("allreduce")
        self._comm.adasum_(*changes)
        for parameter, old, change in zip(self._parameters, before, changes, strict=True):
            parameter.copy_(old + change)
        return True

    def state_dict(self) -> dict[str, Any]:
        # The optimisers have seen different gradients, so each rank's is kept.
        own = self._optimizer.state_dict()
        own["state"] = {
            index: {name: v.cpu() if torch.is_tensor(v) else v for name, v in entry.items()}
            for index, entry in own["state"].items()
        }
        return {"optimizers": self._comm.gather(own)}


def _flat_like(tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """One zeroed tensor, and a view of it with the shape and strides of each of `tensors`."""
    sizes = [tensor.numel() for tensor in tensors]
    flat = tensors[0].new_zeros(sum(sizes))
    parts = zip(flat.split(sizes), tensors, strict=True)
    return flat, [part.as_strided(tensor.shape, tensor.stride()) for part, tensor in parts]
