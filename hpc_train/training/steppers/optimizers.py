"""The first-order optimiser that a stage names."""

from collections.abc import Callable
from typing import Any

import torch

from hpc_train.config import plugins
from hpc_train.training.plan import StagePlan
from hpc_train.training.steppers.adam import FusedAdam
from hpc_train.training.steppers.muon import Muon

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
