"""Reading meshes with PyVista, finding their walls, and resampling them on a uniform grid."""
