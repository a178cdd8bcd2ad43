"""Muon, Adam, AdamW, SGD and RMSprop, on the summed gradient or merged by Adasum."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from hpc_train.config import plugins
from hpc_train.datasets.loader import Share
from hpc_train.training.aggregators import Aggregator
from hpc_train.training.schedule import StagePlan
from hpc_train.training.steppers.adam import FusedAdam
from hpc_train.training.steppers.base import Rates, Step, Stepper, StepperSettings, StepResult
from hpc_train.training.steppers.muon import Muon

_FIRST_SCALE, _GROW_AFTER = 2.0**12, 200  # fp16's loss scale doubles after so many good steps.

Optimizer = torch.optim.Optimizer | FusedAdam | Muon
_KINDS: dict[str, Callable[..., Optimizer]] = {
    "muon": Muon,
    "adamw": torch.optim.AdamW,
    "adam": torch.optim.Adam,
    "sgd": torch.optim.SGD,
    "rmsprop": torch.optim.RMSprop,
}


def make_optimizer(
    groups: list[dict[str, Any]], plan: StagePlan, kind: Callable[..., Optimizer] | None = None
) -> Optimizer:
    """Build the plan's optimiser, or one of the class `kind` if the stepper brings its own."""
    name, arguments = plan.optimizer, plan.arguments
    betas, decay = arguments.get("betas"), arguments.get("weight_decay")
    # With any further optimizer_args, torch's own class is used, which checks them.
    usual = len(arguments) == 2 and isinstance(betas, tuple) and isinstance(decay, float)
    if name.startswith("adam") and usual and arguments["weight_decay"] >= 0:
        return FusedAdam(groups, decoupled=name == "adamw", **arguments)
    fused = name.startswith("adam") and "foreach" not in arguments
    offered = {"params": groups, "lr": plan.rate, "fused": fused or None}
    return plugins.call(kind or _KINDS[name], f"optimizer_args for {name}", arguments, offered)


class FirstOrderStepper(Stepper):
    optimizer_class: type[torch.optim.Optimizer] | None = None  # None: the one that the plan names.

    def __init__(self, rates: Rates, plan: StagePlan, settings: StepperSettings) -> None:
        super().__init__(rates, plan, settings)
        groups: list[dict[str, Any]] = [
            {"params": [self._real[p] for p in rates if rates[p] == factor], "factor": factor}
            for factor in dict.fromkeys(rates.values())
        ]
        if self._balancing:
            groups.append({"params": self._balancing, "factor": 1.0, "weight_decay": 0.0})
        self._optimizer = make_optimizer(groups, plan, self.optimizer_class)
        is_plain = type(self) is FirstOrderStepper  # Neither Adasum nor AdaHessian.
        sums_quickly = self._comm.has_direct_sum and self._gradient.is_cpu
        if isinstance(self._optimizer, Muon) and is_plain and sums_quickly:
            self._optimizer.divide_among(self._comm.size, self._comm.rank, self._sum_in_step)
        self._loss_scale = _FIRST_SCALE if self._precision == "fp16" else 1.0
        self._steps_at_scale = 0
        # Results can be read late only if the host needs none to finish a step or start the next.
        self._defers = (
            settings.defer
            and is_plain
            and type(self._aggregator) is Aggregator
            and isinstance(self._optimizer, FusedAdam | Muon)
            and self._precision != "fp16"
        )

    def _sum_in_step(self, tensor: Tensor) -> None:
        self._clock.switch("allreduce")
        self._comm.sum_directly_(tensor)
        self._clock.switch("optimizer")

    def step(self, step: Step) -> StepResult:
        update = self._compute_gradient(step)
        if update.applied:
            self._set_rate(step.rate)
            self._apply(step.share, update)
            self._rebalance(update, step.number)
        if self._precision == "fp16":
            self._rescale(update)
        self._clock.switch(None)
        return update

    def launch(self, step: Step) -> Callable[[], StepResult]:
        if not self._defers:
            return super().launch(step)
        assert isinstance(self._optimizer, FusedAdam | Muon)
        skip, read = self._compute_gradient_on_device(step)
        self._set_rate(step.rate)
        self._optimizer.step(skip)
        self._clock.switch(None)
        return read

    def may_lag(self) -> bool:
        # Buffers that change must be shared before the next step reads them.
        return self._defers and not self._buffers.may_change

    def _set_rate(self, rate: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["factor"]

    def _apply(self, share: Share, update: StepResult) -> None:
        self._clip(update.gradient_norm)
        self._optimizer.step()

    def _rescale(self, update: StepResult) -> None:
        """Adapt fp16's loss scale. It follows the summed gradient, so all ranks agree on it."""
        self._steps_at_scale = self._steps_at_scale + 1 if update.applied else 0
        if not update.applied and math.isfinite(update.loss) and self._loss_scale > 1:
            self._loss_scale /= 2
            update.overflowed = True
        elif self._steps_at_scale == _GROW_AFTER:
            self._loss_scale, self._steps_at_scale = 2 * self._loss_scale, 0

    def state_dict(self) -> dict[str, Any]:
        scaler = {"scale": self._loss_scale, "steps": self._steps_at_scale}
        return {"optimizers": self._optimizer_states(), "scaler": scaler}

    def _optimizer_states(self) -> list[dict[str, Any]]:
        return [self._optimizer.state_dict()]

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        saved = state["optimizers"]
        self._optimizer.load_state_dict(saved[self._comm.rank % len(saved)])
        self._loss_scale, self._steps_at_scale = state["scaler"]["scale"], state["scaler"]["steps"]


class AdasumStepper(FirstOrderStepper):
    """Each rank steps on its own samples, and Adasum merges the changes, tensor by tensor."""

    def _sample_weight(self, share: Share) -> float:
        return 1 / max(1, share.own_samples)

    def _backward(self, loss: Tensor) -> None:
        loss.backward()  # The gradient stays on this rank.

    def _reduce(self, message: Tensor, others: list[Tensor]) -> None:
        self._own_norm = super()._norm()
        # A rank's bad gradient must stop all of them, and monitors need one norm.
        self._squares = message.new_tensor([self._own_norm**2 / self._comm.size])
        self._comm.sum_(message, self._squares, *others)

    def _norm(self) -> float:
        return math.sqrt(self._squares.item())

    def _gradient_sizes(self) -> Tensor:
        peaks = super()._gradient_sizes()
        self._comm.sum_(peaks)
        return peaks

    @torch.no_grad()
    def _apply(self, share: Share, update: StepResult) -> None:
        weights = [weight for weight in self._buckets.weights if weight.numel()]
        before = [weight.clone() for weight in weights]
        if share.own_samples:
            self._clip(self._own_norm)
            self._optimizer.step()
        kind = torch.half if self._settings.options.fp16_allreduce else torch.float
        changes = [
            (new - old).to(kind).contiguous() for new, old in zip(weights, before, strict=True)
        ]
        self._clock.switch("allreduce")
        self._comm.adasum_(*changes)
        for weight, old, change in zip(weights, before, changes, strict=True):
            weight.copy_(old + change)

    def _optimizer_states(self) -> list[dict[str, Any]]:
        # The optimisers have seen different gradients, so each rank's is kept.
        return self._comm.gather(_on_host(self._optimizer.state_dict()))


def _on_host(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _on_host(value) for name, value in state.items()}
    return state.cpu() if torch.is_tensor(state) else state
