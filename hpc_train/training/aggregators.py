"""Balancing the terms of a loss. Each aggregator's state is in its buffers and parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hpc_train.config import plugins

_TINY = 1e-12
_MAX_LOG_VARIANCE = 7.0


class Aggregator(nn.Module):
    """The plain sum. Subclasses scale each term by a `balance` that is the same on all ranks."""

    balance: Tensor
    needs_gradients = False  # Whether `observe` needs each term's gradient.

    def __init__(self, terms: int) -> None:
        super().__init__()
        self.register_buffer("balance", torch.ones(terms))

    def forward(self, terms: Tensor) -> Tensor:
        """The balanced sum of `terms`, which has the shape (term, sample)."""
        return (self.balance[:, None] * terms).sum()

    def observe(self, losses: Tensor, gradients: Tensor, step: int) -> None:
        """Set the next step's balance from this step's mean terms, which saves an allreduce."""

    def factors(self) -> Tensor:
        return self.balance


class Uncertainty(Aggregator):
    """Kendall, Gal and Cipolla: the sum of exp(-s) L + s, with each s learnt."""

    def __init__(self, terms: int) -> None:
        super().__init__(terms)
        self.log_variance = nn.Parameter(torch.zeros(terms))

    def forward(self, terms: Tensor) -> Tensor:
        # Samples that lack a term add no s, or it would fall without bound.
        return (self.factors()[:, None] * terms + self.log_variance[:, None] * (terms != 0)).sum()

    def observe(self, losses: Tensor, gradients: Tensor, step: int) -> None:
        self.log_variance.data.clamp_(-_MAX_LOG_VARIANCE, _MAX_LOG_VARIANCE)

    def factors(self) -> Tensor:
        return torch.exp(-self.log_variance)


class _FromFirstLosses(Aggregator):
    first: Tensor

    def __init__(self, terms: int) -> None:
        super().__init__(terms)
        self.register_buffer("first", torch.zeros(terms))

    def _sizes(self, losses: Tensor) -> Tensor | None:
        """The terms' sizes, or None if one has no sample. Each first nonzero size is kept."""
        if not losses.isfinite().all():
            return None
        sizes = losses.abs().to(self.first)
        self.first.copy_(torch.where(self.first > 0, self.first, sizes))
        return sizes


class GradNorm(_FromFirstLosses):
    """Chen and others: steer each term's gradient norm, on the last shared weights, to the mean
    norm times the term's relative slowness to the power `alpha`."""

    needs_gradients = True

    def __init__(self, terms: int, alpha: float = 1.5, lr: float = 0.025) -> None:
        super().__init__(terms)
        if alpha < 0 or lr <= 0:
            raise ValueError("alpha must not be negative, and lr must be positive")
        self._alpha, self._lr = alpha, lr

    def observe(self, losses: Tensor, gradients: Tensor, step: int) -> None:
        if (sizes := self._sizes(losses)) is None:
            return
        norms = gradients.view(len(sizes), -1).norm(dim=1)
        progress = (sizes + _TINY) / (self.first + _TINY)
        target = (self.balance * norms).mean() * (progress / progress.mean()) ** self._alpha
        slope = torch.sign(self.balance * norms - target) * norms
        # Relative to the mean norm, so that one rate suits losses of any size.
        moved = (self.balance - self._lr * slope / (norms.mean() + _TINY)).clamp(min=1e-3)
        self.balance.copy_(moved * len(moved) / moved.sum())


class ReLoBRaLo(_FromFirstLosses):
    """Bischof and Kraus: the balance is a running mean of a softmax over each term's progress
    since the last step. With the probability 1 - `rho`, it looks back to the first step."""

    last: Tensor

    def __init__(
        self,
        terms: int,
        seed: int,
        alpha: float = 0.99,
        temperature: float = 0.1,
        rho: float = 0.999,
    ) -> None:
        super().__init__(terms)
        if not (0 <= alpha <= 1 and 0 <= rho <= 1 and temperature > 0):
            raise ValueError("alpha and rho must lie in [0, 1], and temperature must be positive")
        self._seed, self._alpha, self._temperature, self._rho = seed, alpha, temperature, rho
        self.register_buffer("last", torch.zeros(terms))

    def observe(self, losses: Tensor, gradients: Tensor, step: int) -> None:
        if (sizes := self._sizes(losses)) is None:
            return

        def since(earlier: Tensor) -> Tensor:
            ratios = torch.where(earlier > 0, sizes / earlier.clamp(min=_TINY), 1)
            return len(sizes) * torch.softmax(ratios / self._temperature, 0)

        remember = np.random.RandomState([self._seed, step, 2]).random() < self._rho
        history = self.balance if remember else since(self.first)
        self.balance.copy_(self._alpha * history + (1 - self._alpha) * since(self.last))
        self.last.copy_(sizes)


def make_aggregator(
    name: str, arguments: Mapping[str, Any] | None, terms: int, seed: int
) -> Aggregator:
    kinds: dict[str, type[Aggregator]] = {
        "sum": Aggregator,
        "uncertainty": Uncertainty,
        "gradnorm": GradNorm,
        "relobralo": ReLoBRaLo,
    }
    offered = {"terms": terms, "seed": seed}
    return plugins.call(kinds[name], f"aggregator_args for {name}", arguments, offered)
