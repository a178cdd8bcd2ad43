"""torch's fused Adam kernel without torch's optimiser class, which takes seconds to import."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

_MOMENTS = ("exp_avg", "exp_avg_sq")


class FusedAdam:
    """It takes the same steps as `torch.optim.AdamW` or `Adam`, and stores the same state."""

    def __init__(
        self,
        groups: Iterable[dict[str, Any]],
        *,
        decoupled: bool,
        betas: tuple[float, float],
        weight_decay: float,
    ) -> None:
        shared: dict[str, Any] = {"betas": betas, "weight_decay": weight_decay}
        self.param_groups = [shared | own for own in groups]
        self._decoupled = decoupled
        self._parameters: list[Tensor] = [p for own in self.param_groups for p in own["params"]]
        self._state = {
            p: {
                "step": p.new_zeros((), dtype=torch.float32),
                **{name: torch.zeros_like(p) for name in _MOMENTS},
            }
            for p in self._parameters
        }

    @torch.no_grad()
    def step(self, skip: Tensor | None = None) -> None:
        """Where `skip` is 1, nothing changes."""
        kernel = torch._fused_adamw_ if self._decoupled else torch._fused_adam_
        for group in (own for own in self.param_groups if own["params"]):
            states = [self._state[parameter] for parameter in group["params"]]
            steps = [state["step"] for state in states]
            torch._foreach_add_(steps, 1)
            kernel(
                group["params"],
                [parameter.grad for parameter in group["params"]],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                steps,
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=1e-8,
                amsgrad=False,
                maximize=False,
                found_inf=skip,
            )
            if skip is not None:
                torch._foreach_sub_(steps, [skip] * len(steps))

    def state_dict(self) -> dict[str, Any]:
        return {"state": {n: dict(self._state[p]) for n, p in enumerate(self._parameters)}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for number, saved in state["state"].items():
            for name, tensor in self._state[self._parameters[number]].items():
                tensor.copy_(saved[name])
