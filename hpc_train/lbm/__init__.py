"""A lattice Boltzmann solver for steady flow past obstacles."""

from hpc_train.lbm.convergence import NoSteadyFlow
from hpc_train.lbm.shapes import Box, Circle, Ellipse, Geometry, random_obstacles
from hpc_train.lbm.solver import Flow, solve
from hpc_train.lbm.units import DOMAIN, check_settings

__all__ = [
    "DOMAIN",
    "Box",
    "Circle",
    "Ellipse",
    "Flow",
    "Geometry",
    "NoSteadyFlow",
    "check_settings",
    "random_obstacles",
    "solve",
]
