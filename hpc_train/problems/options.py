"""The options that every kind of problem is handed. A kind's own group extends one of these."""

from hpc_train.config.groups import option
from hpc_train.config.values import Arguments
from hpc_train.datasets.options import DataOptions
from hpc_train.training.options import LossOptions, StartOptions


class ProblemOptions(DataOptions, LossOptions, StartOptions):
    pass


class ArgumentOptions(ProblemOptions):
    """For code from outside this package, which cannot declare options of its own."""

    title = "Your own task"

    task_args: Arguments | None = option(None, "Arguments of your own task, as in width=32.")
