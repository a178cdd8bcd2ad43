"""Each loss term's gradient at one weight matrix, for an aggregator that balances by those."""

from collections.abc import Sequence

from torch import Tensor, nn

from hpc_train.distributed.communicator import Communicator
from hpc_train.training.aggregators import Aggregator
from hpc_train.training.steppers.flat import as_real
from hpc_train.training.steppers.gradient import trace


class Probe:
    """It takes the last matrix that the loss depends on, since a network may end in unused ones."""

    def __init__(
        self, aggregator: Aggregator, parameters: Sequence[nn.Parameter], comm: Communicator
    ) -> None:
        self._aggregator, self._comm = aggregator, comm
        self._matrices = [p for p in parameters if p.dim() > 1] or list(parameters)
        self._index: int | None = None
        self._is_agreed = False
        self.sums = as_real(parameters[0]).new_zeros(0)

    def add(self, terms: Tensor) -> None:
        if self._index is None:
            reached, _ = trace(terms)
            used = [n for n, matrix in enumerate(self._matrices) if matrix in reached]
            self._choose(used[-1] if used else None)
        if self._index is not None and terms.requires_grad:
            gradients = self._aggregator.probe(terms, [self._matrices[self._index]])
            self.sums += as_real(gradients).flatten()

    def agree(self) -> None:
        """After the passes. A rank that had no sample learns the choice from the others."""
        if not self._is_agreed:
            index = self._comm.first(self._index)
            if index is None or index != self._index:
                self._choose(len(self._matrices) - 1 if index is None else index)
            self._is_agreed = True

    def _choose(self, index: int | None) -> None:
        self._index = index
        if index is not None:
            matrix = self._matrices[index]
            size = self._aggregator.probe_size([matrix])
            self.sums = self.sums.new_zeros(2 * size if matrix.is_complex() else size)
