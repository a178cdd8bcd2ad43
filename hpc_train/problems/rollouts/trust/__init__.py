"""The error estimate of rollouts: that of `problems/trust`, for each step."""
