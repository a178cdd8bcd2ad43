"""Running a solver on cases, and putting its results into a data set. None of it needs torch."""

from hpc_train.design.solving.builtin import RANGES as BUILTIN_RANGES
from hpc_train.design.solving.case import Case
from hpc_train.design.solving.settings import SolverSettings
from hpc_train.design.solving.solver import Solver
from hpc_train.design.solving.steps import prepare_all, solve_all

__all__ = ["BUILTIN_RANGES", "Case", "Solver", "SolverSettings", "prepare_all", "solve_all"]
