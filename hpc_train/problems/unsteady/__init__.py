"""Flow in time on grids. `problems.rollouts` has all that does not depend on a grid."""
