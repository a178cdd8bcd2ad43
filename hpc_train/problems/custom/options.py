"""The options of a user's own task."""

from hpc_train.config.groups import option
from hpc_train.config.structures import Arguments, Plugin
from hpc_train.problems.options import ProblemOptions


class CustomOptions(ProblemOptions):
    title = "Your own task"

    task: Plugin | None = option(
        None, "Train your own task, as package.module:Name, in place of a flow.", "model"
    )
    task_args: Arguments | None = option(None, "Its arguments, as in width=32.")
