"""Flows on their own meshes: one shot in memory, and its file."""
