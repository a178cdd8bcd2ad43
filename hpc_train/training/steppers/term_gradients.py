"""Each loss term's gradient at one weight matrix, which GradNorm needs to balance the terms."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hpc_train.distributed.communicator import Communicator
from hpc_train.training.steppers.flat import as_real
from hpc_train.training.steppers.gradient import trace


class TermGradients:
    """Uses the last matrix that the loss depends on, since a network may end in unused ones."""

    def __init__(self, terms: int, parameters: Sequence[nn.Parameter], comm: Communicator) -> None:
        self._terms, self._comm = terms, comm
        self._matrices = [p for p in parameters if p.dim() > 1] or list(parameters)
        self._index: int | None = None
        self._is_agreed = False
        self.sums = as_real(parameters[0]).new_zeros(0)

    def add(self, terms: Tensor) -> None:
        if self._index is None:
            reached, _ = trace(terms)
            if used := [n for n, matrix in enumerate(self._matrices) if matrix in reached]:
                self._choose(used[-1])
        if self._index is not None and terms.requires_grad:
            matrix = self._matrices[self._index]
            for term, total in zip(terms.sum(1), self.sums.tensor_split(self._terms), strict=True):
                found = torch.autograd.grad(term, matrix, retain_graph=True, materialize_grads=True)
                total += as_real(found[0]).flatten()

    def agree(self) -> None:
        """Call after the passes, so that a rank without samples learns which matrix was chosen."""
        if not self._is_agreed:
            index = self._comm.first(self._index)
            if index is None or index != self._index:
                self._choose(len(self._matrices) - 1 if index is None else index)
            self._is_agreed = True

    def _choose(self, index: int) -> None:
        self._index = index
        self.sums = self.sums.new_zeros(self._terms * as_real(self._matrices[index]).numel())
