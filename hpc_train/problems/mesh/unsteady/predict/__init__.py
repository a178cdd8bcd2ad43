"""`predict`, `load_surrogate` and `export` for flow in time on meshes."""
