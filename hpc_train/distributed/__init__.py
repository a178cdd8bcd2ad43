"""Ranks and their collectives. Horovod, MPI and torch.distributed are imported only here."""
