"""The part of `springs` that needs torch."""

from torch import nn

from hpc_train import Scores, Task
from hpc_train.problems.regroup import regrouped
from hpc_train.problems.setup import Setup, seeded


class SpringTask(Task):
    def __init__(self, splits, model):
        self.splits, self.model = splits, model

    def predict_targets(self, batch):
        return {"force": self.model(batch["stretch"][:, None])[:, 0]}

    def score(self, batch):
        return Scores({"square": (self.predict_targets(batch)["force"] - batch["force"]) ** 2})


def make_setup(table, options, device):
    def make_model(seed):
        with seeded(seed):
            return nn.Linear(1, 1, **(options.task_args or {})).to(device)

    rows = [{"stretch": stretch, "force": force} for stretch, force in table]
    splits = {"train": rows[0::3], "validation": rows[1::3], "test": rows[2::3]}
    return Setup(
        task=SpringTask(regrouped(splits, options), make_model(options.seed)),
        description=f"Springs: {len(rows)}.",
        digests={"springs.csv": str(table.sum())},
        make_model=make_model,
        losses=options.losses,
    )
