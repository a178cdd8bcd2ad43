"""`optimise`: deforming a shape by gradients through a surrogate, and checking it with a solver."""
