"""Muon (Jordan and others, 2024): weight matrices follow their orthogonalised momentum."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hpc_train.models.blocks import is_output
from hpc_train.training.steppers.adam import FusedAdam, apply_to_each
from hpc_train.training.steppers.gradient import flat_like

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_MAX_NS_STEPS = 6  # Rounding errors in the Gram matrix grow twelvefold with each iteration.


@dataclass(frozen=True)
class _MatrixViews:
    """A weight and its update direction as 2-D views, each with its short side first."""

    weight: Tensor
    direction: Tensor
    gain: float
    group: dict[str, Any]

    @property
    def side(self) -> int:
        return len(self.weight)


class Muon:
    """Biases, position embeddings and output layers take Adam's steps at `lr`, without decay.

    `torch.optim.Muon` takes 2-D weights only, and iterates in bf16, which most CPUs emulate.
    """

    def __init__(
        self,
        params: Iterable[dict[str, Any]],
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
        matrix_gain: float = 8.0,
        ns_steps: int = 5,
    ) -> None:
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError("betas must be two numbers from 0 to below 1")
        if matrix_gain <= 0 or weight_decay < 0:
            raise ValueError("matrix_gain must be above 0, and weight_decay 0 or more")
        if ns_steps not in range(1, _MAX_NS_STEPS + 1):
            raise ValueError(f"ns_steps must be 1 to {_MAX_NS_STEPS}")
        self.param_groups = list(params)
        self._beta, self._decay, self._steps = betas[0], weight_decay, int(ns_steps)
        every: list[Tensor] = [p for group in self.param_groups for p in group["params"]]
        self._weights = _hidden_matrices(every)
        taken = set(self._weights)
        others = [{"params": [p for p in g["params"] if p not in taken]} for g in self.param_groups]
        self._adam = FusedAdam(others, decoupled=True, betas=betas, weight_decay=0.0)
        self._direction, self._directions = flat_like(self._weights or [every[0].new_empty(0)])
        self._momentum = torch.zeros_like(self._direction)
        self._one = self._direction.new_ones(())
        by_group = ((g, [p for p in g["params"] if p in taken]) for g in self.param_groups)
        self._decaying = [(group, own) for group, own in by_group if own and weight_decay]
        group_of = {p: group for group in self.param_groups for p in group["params"]}
        self._matrices = []
        for weight, direction in zip(self._weights, self._directions, strict=False):
            rows, columns = len(weight), weight[0].numel()
            shape = ((rows, columns), (columns, 1))
            views = [tensor.detach().as_strided(*shape) for tensor in (weight, direction)]
            first, second = (view.T if rows > columns else view for view in views)
            gain = matrix_gain * math.sqrt(max(1, rows / columns))
            self._matrices.append(_MatrixViews(first, second, gain, group_of[weight]))
        self.divide_among(1, 0, lambda _: None)

    def divide_among(self, ranks: int, rank: int, sum_: Callable[[Tensor], None]) -> None:
        """Split the Newton-Schulz work among the ranks, which must all have the same gradient."""
        costs = [m.side**2 * (m.weight.shape[1] + 4 * self._steps * m.side) for m in self._matrices]
        batches = defaultdict(list)
        for matrix, owner in zip(self._matrices, _owners(costs, ranks), strict=True):
            batches[owner, matrix.side].append(matrix)
        sizes = [len(own) * side**2 for (_, side), own in batches.items()]
        self._sum, self._roots = sum_, self._direction.new_empty(sum(sizes))
        parts = zip(batches.items(), self._roots.split(sizes), strict=True)
        self._batches = [
            (owner == rank, own, part.view(-1, side, side)) for ((owner, side), own), part in parts
        ]

    @torch.no_grad()
    def step(self, skip: Tensor | None = None) -> None:
        """Update the weights. If the scalar `skip` is 1, nothing changes."""
        for own, group in zip(self._adam.param_groups, self.param_groups, strict=True):
            own["lr"] = group["lr"]
        self._adam.step(skip)
        if not self._weights:
            return
        applies = self._one if skip is None else 1 - skip
        apply_to_each("copy_", self._directions, [p.grad for p in self._weights])
        self._momentum.lerp_(self._direction, applies * (1 - self._beta))
        self._direction.lerp_(self._momentum, self._beta)
        for group, weights in self._decaying:
            apply_to_each("mul_", weights, 1 - applies * (group["lr"] * self._decay))
        for is_mine, matrices, roots in self._batches:
            if is_mine:
                for matrix, gram in zip(matrices, roots, strict=True):
                    torch.mm(matrix.direction, matrix.direction.T, out=gram)
                torch.mul(inverse_roots(roots, self._steps), applies, out=roots)
            else:
                roots.zero_()
        self._sum(self._roots)
        for _, matrices, roots in self._batches:
            for matrix, root in zip(matrices, roots, strict=True):
                rate = matrix.group["lr"] * matrix.gain
                matrix.weight.addmm_(root, matrix.direction, alpha=-rate)

    def state_dict(self) -> dict[str, Any]:
        return {**self._adam.state_dict(), "momentum": self._momentum}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._adam.load_state_dict(state)
        self._momentum.copy_(state["momentum"])


def inverse_roots(grams: Tensor, steps: int) -> Tensor:
    """For each X X^T, the matrix Q with which Q X has singular values near 1.

    This is the Newton-Schulz iteration, on the small square matrix in place of the long X.
    """
    a, b, c = _NEWTON_SCHULZ
    # Normalise in two steps, since squaring a small gradient's Gram matrix would underflow.
    trace = grams.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-30
    rest = grams / trace
    size = torch.linalg.matrix_norm(rest, keepdim=True).clamp(min=1e-6)
    rest, root = rest / size, None
    for step in range(steps):
        factor = torch.baddbmm(rest, rest, rest, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        root = factor if root is None else factor @ root
        if step + 1 < steps:
            rest = factor @ rest @ factor
    assert root is not None
    return root * torch.rsqrt(trace * size)


def _owners(costs: list[int], ranks: int) -> list[int]:
    """Assign each matrix, the costliest first, to the rank with the least work so far."""
    loads, owners = [0] * min(ranks, len(costs)), [0] * len(costs)
    for index in sorted(range(len(costs)), key=lambda n: -costs[n]):
        owners[index] = loads.index(min(loads))
        loads[owners[index]] += costs[index]
    return owners


def _hidden_matrices(parameters: list[Tensor]) -> list[Tensor]:
    """The weights that Muon updates. If no output layer is marked, the last matrix is left out."""
    matrices = [
        p
        for p in parameters
        if p.dim() > 1 and 1 < len(p) < p.numel() and p.stride(0) * len(p) == p.numel()
    ]
    if not any(map(is_output, parameters)):
        return matrices[:-1]
    return [p for p in matrices if not is_output(p)]
