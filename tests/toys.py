"""Tasks, networks and hooks that tests name as `toys:Name`."""

import os
import signal
import time

import numpy as np
import torch
from torch import nn

from hpc_train import Hook, Monitor, Scores, Task


class Regression(Task):
    """With `dead`, that many of the models built from here on start with no live unit."""

    built = 0

    def __init__(self, dead=0, samples=12):
        x = torch.linspace(-1, 1, samples)[:, None]
        rows = [{"x": value, "y": value.square()} for value in x]
        self.splits = {"train": rows, "validation": rows[::2], "test": rows[1::2]}
        self.model = nn.Sequential(nn.Linear(1, 16), nn.ReLU(), nn.Linear(16, 1))
        if Regression.built < dead:
            nn.init.constant_(self.model[0].bias, -9)
        Regression.built += 1

    def score(self, batch):
        error = (self.model(batch["x"]) - batch["y"])[:, 0]
        return Scores({"square": error.square(), "size": error.abs()}, {"signed": error})


class Unreduced(Regression):
    def score(self, batch):
        return Scores({"mean": super().score(batch).losses["square"].mean()})


class Normalised(nn.Sequential):
    def __init__(self, in_channels, out_channels, width=8):
        super().__init__(
            nn.Conv2d(in_channels, width, 3, padding=1),
            nn.BatchNorm2d(width),
            nn.Dropout(0.1),
            nn.Conv2d(width, out_channels, 1),
        )


class Scripted(Monitor):
    """Gives `values[epoch]`."""

    def __init__(self, values):
        self.values = values

    def measure(self, view):
        return {"scripted": self.values[view.position.epoch]}


class Interrupt(Hook):
    """Ends the start at a step named in the environment, so that the run's options stay."""

    def __init__(self):
        self.steps = 0

    def on_step(self, view, loss):
        self.steps += 1
        if view.position.step == int(os.environ.get("KILL_AT", 0)):
            os.kill(os.getpid(), signal.SIGKILL)
        if view.position.step == int(os.environ.get("FAIL_AT", 0)):
            raise RuntimeError("interrupted")

    def wants_stop(self, at):
        return "asked" if at.step == int(os.environ.get("STOP_AT", 0)) else None

    def state_dict(self):
        return {"steps": np.int64(self.steps)}  # Which a checkpoint cannot hold as it is.

    def load_state_dict(self, state):
        self.steps = state["steps"]


class KeepWeights(Hook):
    """Each rank's own, which no checkpoint shows."""

    def __init__(self, run_dir, rank):
        self.path = run_dir / f"weights{rank}.pt"

    def on_end(self, view):
        state = view.task.model.state_dict()
        torch.save({name: v for name, v in state.items() if torch.is_tensor(v)}, self.path)


class Faulty(Hook):
    """Fails in the run folders named in the environment; FLAKY's only at their first start."""

    def __init__(self, run_dir):
        self.run_dir = run_dir

    def on_step(self, view, loss):
        name, first = self.run_dir.name, view.position.segment == 0
        if name == os.environ.get("BROKEN"):
            raise RuntimeError("=1+1 went wrong")
        if name == os.environ.get("FLAKY") and first:
            os.kill(os.getpid(), signal.SIGKILL)


class Gate(Hook):
    """Holds the run folder named in the environment in its second epoch, until it is killed."""

    def __init__(self, run_dir):
        self.run_dir = run_dir

    def on_step(self, view, loss):
        if self.run_dir.name in os.environ.get("HELD", "").split() and view.position.epoch:
            (self.run_dir / "held").touch()
            time.sleep(100)
