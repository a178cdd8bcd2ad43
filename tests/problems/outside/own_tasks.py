"""Tasks as a user might write them."""

import torch
from torch import nn

from hpc_train import Scores, Task


class Plain(Task):
    """What it predicts follows from `score`."""

    def __init__(self):
        points = torch.rand(30, 2, generator=torch.Generator().manual_seed(0))
        rows = [{"x": x, "y": torch.stack([x.sum(), x.prod(), x[0]])} for x in points]
        self.splits = {"train": rows[:16], "validation": rows[16:25], "test": rows[25:]}
        self.model = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 3))

    def score(self, batch):
        return Scores({"square": (self.model(batch["x"]) - batch["y"]).square().mean(1)})


class Scaled(Plain):
    """Its model's output is not in the target's units, and it does not say so."""

    def score(self, batch):
        return Scores({"square": (100 * self.model(batch["x"]) - batch["y"]).square().mean(1)})


class Stated(Scaled):
    """Two inputs, and a second prediction that has no truth."""

    def __init__(self):
        super().__init__()
        for rows in self.splits.values():
            for number, row in enumerate(rows):
                row["count"] = torch.tensor(number)

    def predict_targets(self, batch):
        y = 100 * self.model(batch["x"])
        return {"y": y, "total": y.sum(1) * batch["count"]}
