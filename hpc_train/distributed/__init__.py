"""Ranks and their collectives. Horovod, MPI and torch.distributed are imported here alone."""
