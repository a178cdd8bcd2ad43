"""Steady flow on grids: its model, losses, scores, predictions and report."""
