"""Steady flow on the user's own mesh: fields at its points, loads on its walls, and forces."""
