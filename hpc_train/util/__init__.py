"""Errors, atomic writes, locks and other small helpers that know nothing of training."""
