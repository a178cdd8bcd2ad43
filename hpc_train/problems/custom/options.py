"""The options of a user's own task."""

from hpc_train.config.groups import option
from hpc_train.config.values import Plugin
from hpc_train.problems.options import ArgumentOptions


class CustomOptions(ArgumentOptions):
    title = "Your own task"

    task: Plugin | None = option(
        None,
        "Train your own task, as package.module:Name, in place of a flow.",
        "model",
        defines_score=True,
    )
