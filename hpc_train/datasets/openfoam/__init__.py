"""Reading an OpenFOAM case from its own files, without OpenFOAM and without writing to the case.

VTK has a reader too, but it rounds to single precision, which spoils the thin cells at a wall.
"""
