"""AdaHessian (Yao and others): Adam that divides by the Hessian's diagonal."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from hpc_train.training.schedule import StagePlan
from hpc_train.training.steppers.base import Rates, Step, StepperSettings, StepResult
from hpc_train.training.steppers.first_order import FirstOrderStepper
from hpc_train.training.steppers.gradient import as_real, flat_like


class AdaHessian(torch.optim.Optimizer):
    diagonals: Mapping[Tensor, Tensor]  # Estimates, set before each step.

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-3,
        weight_decay: float = 0.0,
        hessian_power: float = 1.0,
    ) -> None:
        if not (0 <= hessian_power <= 1 and eps > 0 and all(0 <= beta < 1 for beta in betas)):
            raise ValueError("hessian_power and betas must lie in [0, 1], and eps above 0")
        settings = {"betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, settings | {"lr": lr, "hessian_power": hessian_power})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            first, second = group["betas"]
            for weight in group["params"]:
                size = self.diagonals[weight].abs()
                if size.dim() > 2:  # The mean over a kernel is a steadier estimate.
                    size = size.mean(tuple(range(2, size.dim())), keepdim=True)
                state = self.state[weight]
                if not state:
                    state.update(step=0, mean=torch.zeros_like(weight), square=0 * size)
                state["step"] += 1
                state["mean"].lerp_(weight.grad, 1 - first)
                state["square"].lerp_(size.square(), 1 - second)
                curvature = state["square"] / (1 - second ** state["step"])
                divisor = curvature.pow(group["hessian_power"] / 2) + group["eps"]
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                rate = group["lr"] / (1 - first ** state["step"])
                weight.addcdiv_(state["mean"], divisor, value=-rate)


class AdaHessianStepper(FirstOrderStepper):
    """Estimates the diagonal as z * Hz for a random z, after Hutchinson. All ranks draw the same
    z, so the gradient's allreduce can also sum their Hz to that of the global batch."""

    optimizer_class = AdaHessian

    def __init__(self, rates: Rates, plan: StagePlan, settings: StepperSettings) -> None:
        super().__init__(rates, plan, settings)
        self._signs, self._sign_views = flat_like(self._parameters)
        self.diagonal, self._views = flat_like(self._parameters)
        assert isinstance(self._optimizer, AdaHessian)
        self._optimizer.diagonals = dict(zip(self._buckets.weights, self._views, strict=True))

    def step(self, step: Step) -> StepResult:
        random = np.random.RandomState([self._settings.seed, step.number, 3])
        self._signs.copy_(torch.from_numpy(2 * random.randint(2, size=len(self._signs)) - 1))
        self.diagonal.zero_()
        with sdpa_kernel(SDPBackend.MATH):  # The fused kernels have no second derivative.
            return super().step(step)

    def _backward(self, loss: Tensor) -> None:
        weights = self._parameters
        gradients = torch.autograd.grad(loss, weights, create_graph=True, materialize_grads=True)
        pairs = zip(gradients, self._sign_views, strict=True)
        along = sum((as_real(gradient) * signs).sum() for gradient, signs in pairs)
        for weight, gradient in zip(weights, gradients, strict=True):
            assert weight.grad is not None
            weight.grad += gradient.detach()
        if isinstance(along, Tensor) and along.requires_grad:
            products = torch.autograd.grad(along, weights, materialize_grads=True)
            for view, product, signs in zip(self._views, products, self._sign_views, strict=True):
                view.addcmul_(as_real(product), signs)

    def _reduce(self, message: Tensor, others: list[Tensor]) -> None:
        super()._reduce(message, [*others, self.diagonal])
        # A learnt balance has the curvature 1 at its optimum, but none where its term is 0.
        for view in self._views[len(self._rates) :]:
            view.fill_(1)

    def _norm(self) -> float:
        return super()._norm() if self.diagonal.isfinite().all() else math.nan
