"""The training options: their types, their defaults, and the job files that hold them."""
