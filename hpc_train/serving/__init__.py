"""Using a trained run: `predict`, `export`, `embed` and `load_surrogate`."""
