"""A lattice Boltzmann solver for steady flow past obstacles, in 2-D and 3-D."""

from hpc_train.geometry.domain import DOMAIN, Obstacles, check_settings
from hpc_train.geometry.random_shapes import DEFAULT_KINDS, KINDS, random_obstacles
from hpc_train.geometry.sampled import SampledGeometry
from hpc_train.geometry.shapes import Box, Circle, Ellipse, Geometry, Naca, Sphere
from hpc_train.solvers.lbm.convergence import NoSteadyFlow
from hpc_train.solvers.lbm.lattice import field_names
from hpc_train.solvers.lbm.solver import Flow, solve
from hpc_train.solvers.lbm.wake import check_wake

__all__ = [
    "DEFAULT_KINDS",
    "DOMAIN",
    "KINDS",
    "Box",
    "Circle",
    "Ellipse",
    "Flow",
    "Geometry",
    "Naca",
    "NoSteadyFlow",
    "Obstacles",
    "SampledGeometry",
    "Sphere",
    "check_settings",
    "check_wake",
    "field_names",
    "random_obstacles",
    "solve",
]
