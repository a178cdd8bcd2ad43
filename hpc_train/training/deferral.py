"""When a step's results may be read one step late, so that the host stays ahead of a GPU."""

import os
from dataclasses import dataclass

import torch

from hpc_train.distributed.communicator import Communicator
from hpc_train.training.position import Position
from hpc_train.training.stages import EARLY_STEPS
from hpc_train.util.errors import InputError

_VARIABLE = "HPC_TRAIN_DEFER"


def may_defer(device: torch.device, comm: Communicator, *, own_hooks: bool) -> bool:
    """The same on all ranks. A user's hook may read the weights, which would be a step ahead."""
    with comm.checking():
        forced = os.environ.get(_VARIABLE, "")
        if forced not in ("", "0", "1"):
            raise InputError(f"{_VARIABLE} is '{forced}'. Set it to 0 or 1, or leave it unset.")
    return all(comm.allgather(forced == "1" if forced else device.type == "cuda" and not own_hooks))


@dataclass(frozen=True)
class PromptSteps:
    """The steps whose results are needed before the next one starts."""

    checks_collapse: bool  # That check reads the step's own gradient.
    save_every: int | None
    profile: tuple[int, int] | None

    def __contains__(self, at: object) -> bool:
        assert isinstance(at, Position)
        return bool(
            (self.checks_collapse and not at.stage and at.step <= at.reinit_step + EARLY_STEPS)
            or (self.save_every and at.step % self.save_every == 0)
            or (self.profile and at.step in (self.profile[0] - 1, self.profile[1]))
        )
