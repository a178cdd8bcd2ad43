"""A lattice Boltzmann solver for steady flow past obstacles, in 2-D and 3-D."""

from hpc_train.solvers.lbm.convergence import NoSteadyFlow
from hpc_train.solvers.lbm.lattice import field_names
from hpc_train.solvers.lbm.solver import Flow, solve
from hpc_train.solvers.lbm.wake import check_wake

__all__ = ["Flow", "NoSteadyFlow", "check_wake", "field_names", "solve"]
