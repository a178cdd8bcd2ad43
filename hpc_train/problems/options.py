"""The options that every kind of problem is handed. A kind's own group extends this one."""

from hpc_train.datasets.options import DataOptions
from hpc_train.training.options import LossOptions, StartOptions


class ProblemOptions(DataOptions, LossOptions, StartOptions):
    pass
