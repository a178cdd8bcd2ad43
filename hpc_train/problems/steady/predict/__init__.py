"""Predicting the steady flow past new geometry."""
