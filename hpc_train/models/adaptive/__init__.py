"""The adaptive AMR-Net, which runs its finer levels only on the patches that need them."""
