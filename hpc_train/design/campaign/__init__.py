"""A campaign: rounds of choosing cases, running a solver on them, and training."""
