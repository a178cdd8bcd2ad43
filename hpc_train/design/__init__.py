"""Campaigns that run a solver where it teaches most, and the optimisation of shapes."""
