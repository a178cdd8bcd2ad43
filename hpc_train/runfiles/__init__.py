"""The files that a run leaves for analysis. Reading them needs no torch."""
