"""A task of the user's own, which brings its data, its model and its losses."""
