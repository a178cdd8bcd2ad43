"""A lattice Boltzmann solver for flow past obstacles: steady in 2-D and 3-D, or shedding in 2-D."""

from hpc_train.solvers.lbm.convergence import NoSteadyFlow
from hpc_train.solvers.lbm.lattice import field_names
from hpc_train.solvers.lbm.solver import Flow, solve
from hpc_train.solvers.lbm.unsteady import NoShedding
from hpc_train.solvers.lbm.wake import check_wake

__all__ = ["Flow", "NoShedding", "NoSteadyFlow", "check_wake", "field_names", "solve"]
