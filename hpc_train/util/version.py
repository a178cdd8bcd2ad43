"""Versions of the package and of the files that it stores."""

__version__ = "0.1.0"

# Raise it, and add a migration, when a stored file changes in a way that this release misreads.
FORMAT_VERSION = 1
