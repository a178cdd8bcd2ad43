"""The signals on grids, and the power with which each enters the estimated error."""

from hpc_train.runfiles.calibration import NOVELTY

DEPARTURE = "departure"  # How far the predicted fields lie from the training shots' mean field.
CONTINUITY, MOMENTUM = "continuity_residual", "momentum_residual"  # Only for a velocity.

# They are one compromise over flows, Darcy's equation and heat in 3-D, and are not fitted to a run,
# whose validation cases all lie inside its training range. See jobs/benchmarks/trust_grids.py.
SIGNAL_POWERS = {NOVELTY: 0.5, DEPARTURE: 0.25, CONTINUITY: 0.5, MOMENTUM: 0.25}
