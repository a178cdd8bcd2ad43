"""Flow solvers."""
