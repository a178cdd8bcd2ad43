"""Adam and AdamW without `torch.optim.Optimizer`, which takes seconds to import torch's compiler.

Only this module calls torch's private fused and foreach kernels. Where torch lacks them, it uses
public functions, which take the same steps but sort the tensors by device and type on every call.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.adamw import adamw

_KERNELS = ("_fused_adam_", "_fused_adamw_", "_foreach_add_", "_foreach_sub_")
_STATE = ("exp_avg", "exp_avg_sq", "step")
_HAS_KERNELS = all(hasattr(torch, name) for name in _KERNELS)


class FusedAdam:
    """Takes the same steps as `torch.optim.AdamW` or `Adam`, and stores the same state."""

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
        self._state: dict[Tensor, dict[str, Tensor]] = {}  # In the order of the groups.
        for weight in (weight for group in self.param_groups for weight in group["params"]):
            moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            self._state[weight] = {"step": weight.new_zeros((), dtype=torch.float32), **moments}

    @torch.no_grad()
    def step(self, skip: Tensor | None = None) -> None:
        """Update the weights. If the scalar `skip` is 1, nothing changes."""
        for group in (group for group in self.param_groups if group["params"]):
            weights, (beta1, beta2) = group["params"], group["betas"]
            means, squares, steps = ([self._state[p][name] for p in weights] for name in _STATE)
            tensors: Any = (weights, [p.grad for p in weights], means, squares, [], steps)
            settings = {"lr": group["lr"], "weight_decay": group["weight_decay"], "eps": 1e-8}
            settings.update(beta1=beta1, beta2=beta2, amsgrad=False, maximize=False, found_inf=skip)
            if not _HAS_KERNELS:
                settings["fused"] = True
                (adamw if self._decoupled else adam)(*tensors, **settings)
                continue
            torch._foreach_add_(steps, 1)
            (torch._fused_adamw_ if self._decoupled else torch._fused_adam_)(*tensors, **settings)
            if skip is not None:
                torch._foreach_sub_(steps, [skip] * len(steps))

    def state_dict(self) -> dict[str, Any]:
        return {"state": {number: dict(own) for number, own in enumerate(self._state.values())}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        own = list(self._state.values())
        for number, saved in state["state"].items():
            for name, tensor in own[number].items():
                tensor.copy_(saved[name])


def apply_to_each(method: str, tensors: list[Tensor], operand: Tensor | list[Any]) -> None:
    """Call an in-place method on all tensors: in one private torch kernel, if there is one."""
    if kernel := getattr(torch, f"_foreach_{method}", None):
        kernel(tensors, operand)
        return
    for number, tensor in enumerate(tensors):
        getattr(tensor, method)(operand[number] if isinstance(operand, list) else operand)
