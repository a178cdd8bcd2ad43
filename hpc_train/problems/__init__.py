"""One folder for each kind of problem. No code outside asks which kind a run has."""
