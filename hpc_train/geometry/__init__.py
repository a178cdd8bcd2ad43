"""Grids, coordinates, shapes, the files that hold them, and distances to them."""
