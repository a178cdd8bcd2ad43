"""A user's code that the stored runs name. It stands for a released program: never edit it."""

import os

from torch import nn

from hpc_train import Hook


class Small(nn.Sequential):
    def __init__(self, in_channels, out_channels, width=4):
        super().__init__(
            nn.Conv2d(in_channels, width, 3, padding=1),
            nn.BatchNorm2d(width),
            nn.GELU(),
            nn.Conv2d(width, width, 3, padding=1),
            nn.Conv2d(width, out_channels, 1),
        )


class Pause(Hook):
    """Counts the steps of all starts, and stops at the step named in the environment."""

    def __init__(self):
        self.steps = 0

    def on_step(self, view, loss):
        self.steps += 1
        assert self.steps == view.position.step

    def wants_stop(self, at):
        return "paused" if at.step == int(os.environ.get("PAUSE_AT", 0)) else None

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]
