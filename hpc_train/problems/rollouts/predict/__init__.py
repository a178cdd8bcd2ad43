"""Using a trained rollout model: what `predict`, `load_surrogate` and `export` share."""
