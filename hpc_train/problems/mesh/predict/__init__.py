"""Using a run on meshes for new cases: `predict`, `export` and `load_surrogate`."""
