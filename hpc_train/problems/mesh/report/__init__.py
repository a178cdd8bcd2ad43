"""The report's sections on a mesh run, and pictures of meshes. Nothing here needs torch."""
