"""Steppers: each takes one training step with its kind of optimiser, identically on all ranks."""
