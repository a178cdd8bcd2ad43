"""Losses and errors, one value per sample, over fluid cells only.

A quantity is a scalar target or a whole vector. `util.quantities` defines its size in a sample.
"""

import math
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from hpc_train.datasets.layout import Layout
from hpc_train.datasets.statistics import Statistics
from hpc_train.util.quantities import NEAR_REST

_TINY = 1e-30  # Keeps the gradient of a root finite where the error is zero.
# `rel_l2` divides by at least this share of the target's spread, so that no sample dominates.
_SMALLEST_SIZE = 0.05
_SAFE_EXPONENT = 12  # Fields between 2^-12 and 2^12 are squared as they are.
_ROUNDING = 1e-6  # A field that varies by less than this share of its mean is uniform in float32.


class ErrorNorm:
    """The constants that relative errors need: quantities, typical sizes, scales and offsets."""

    def __init__(self, layout: Layout, statistics: Statistics, device: torch.device) -> None:
        def tensor(values: object, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.tensor(values, dtype=dtype, device=device)

        targets, typical = layout.targets, statistics.typical(layout.targets)
        self.quantities = groups = layout.quantities
        columns = range(len(targets))
        owners = [next(n for n, q in enumerate(groups) if c in q.columns) for c in columns]
        offsets = [layout.offset(name) for name in targets]
        largest = [
            max(abs(statistics.fields[name][end] - offset) for end in ("low", "high"))
            for name, offset in zip(targets, offsets, strict=True)
        ]
        factors = [_safe_factor(max(largest[column] for column in q.columns)) for q in groups]
        scalars = [not groups[owner].is_vector for owner in owners]
        self.numbers = len(layout.numbers)
        self._quantity_of = tensor(owners, torch.long)  # Indexed by target.
        self._has_target = tensor([[c in q.columns for c in columns] for q in groups], torch.bool)
        self.typical = tensor([typical[q.name] * f for q, f in zip(groups, factors, strict=True)])
        self.factors = [factors[owner] for owner in owners]  # They keep the squares within float32.
        # Each of these is None where it would change nothing, which saves its passes over the grid.
        shape = (-1, *[1] * layout.dim)
        self.scale = tensor(self.factors).view(shape) if set(factors) != {1} else None
        self.scalars = tensor(scalars).view(shape) if any(scalars) else None
        self.offsets = tensor(offsets, torch.float64) if any(offsets) else None

    def scaled(self, fields: Tensor) -> Tensor:
        return fields if self.scale is None else fields * self.scale

    def summed(self, per_target: Tensor) -> Tensor:
        """From `(batch, target)` to `(batch, quantity)`."""
        if len(self.quantities) == 1:
            return per_target.sum(1, keepdim=True)
        return torch.where(self._has_target, per_target[:, None], 0).sum(2)

    def repeated(self, per_quantity: Tensor) -> Tensor:
        """From `(batch, quantity)` to `(batch, target)`."""
        if len(self.quantities) == 1:
            return per_quantity.expand(-1, len(self.factors))
        return per_quantity.index_select(1, self._quantity_of)


class Comparison:
    """The losses and errors of a prediction, which share their sums. `truth` is 0 in solids.

    Without a `norm`, as under score revision 1, an error is relative to the target's own values.
    """

    def __init__(
        self, prediction: Tensor, truth: Tensor, fluid: Tensor, norm: ErrorNorm | None = None
    ) -> None:
        self._norm = norm
        self._truth, self._fluid = self._scaled(truth), fluid
        self._error = self._scaled((prediction - truth).mul_(fluid))
        self._cells = fluid.flatten(2).sum(2).clamp(min=1)

    def loss(self, kind: str, unit: Tensor, spread: Tensor, delta: float = 0.1) -> Tensor:
        """Per target, `unit` is the preprocessing scale and `spread` the standard deviation."""
        cells, unit, spread = self._cells, self._scaled(unit), self._scaled(spread)
        if kind == "mae":
            return (self._error.abs().flatten(2).sum(2) / (cells * unit.flatten())).mean(1)
        if kind == "huber":
            error = (self._error / unit).flatten(2)
            each = functional.huber_loss(error, torch.zeros_like(error), "none", delta)
            return (each.sum(2) / cells).mean(1)
        if kind == "rel_l2" and self._norm and self._norm.scale is not None:
            unit = torch.frexp(unit).mantissa  # It cancels, and must not overflow on the way.
        squares = self._error_squares / cells / unit.flatten() / unit.flatten()
        if kind == "rel_l2":
            size = self._mean_squares.sqrt().clamp(min=_SMALLEST_SIZE * spread.flatten())
            if self._norm:
                size = size.maximum(self._norm.repeated(self._size_and_floor[1]))
            size = size / unit.flatten()
            return ((squares + _TINY).sqrt() / torch.where(size > 0, size, 1)).mean(1)
        return squares.mean(1) if kind == "mse" else (squares.mean(1) + _TINY).sqrt()

    def relative(self) -> tuple[Tensor, Tensor]:
        """`rel_l2` overall, `(batch,)`, and per target, `(batch, target)`. NaN for a zero truth."""
        errors, sizes, norm = self._error_squares.detach(), self._true_squares, self._norm
        scale = norm.scale.flatten() if norm and norm.scale is not None else None
        if scale is not None:
            errors, sizes = errors / scale.double() ** 2, sizes / scale.double() ** 2
        if norm and norm.offsets is not None:  # Add back what the reader subtracted from the truth.
            sums = self._true_sums.double() / (1 if scale is None else scale)
            sizes = sizes + norm.offsets * (2 * sums + self._cells * norm.offsets)
        per_target = torch.where(sizes > 0, errors / sizes, torch.nan).sqrt()
        size = sizes.sum(1)
        return _nan_as_inf((errors.sum(1) / size).sqrt()).where(size != 0, torch.nan), per_target

    def errors(self) -> list[Tensor]:
        """`rel_error`, and then each quantity's relative error, which is NaN if its size is 0."""
        assert self._norm
        size = torch.maximum(*self._size_and_floor)
        error = (self._norm.summed(self._error_squares.detach()) / self._cells).sqrt()
        each = _nan_as_inf(error / size).where(size != 0, torch.nan)
        return [each.nanmean(1) if each.shape[1] > 1 else each[:, 0], *each.T]

    def moving(self) -> Tensor:
        """On `(batch, target)`: False where the target's quantity is at or near rest."""
        assert self._norm
        return self._norm.repeated(self._size_and_floor[0] > self._size_and_floor[1])

    def centred(self, fields: Tensor) -> Tensor:
        """`fields` scaled, with the true mean subtracted from each scalar, and 0 in solids."""
        assert self._norm
        fields = self._scaled(fields)
        if self._norm.scalars is not None:
            fields = fields - self._true_mean
        return fields * self._fluid

    def _scaled(self, fields: Tensor) -> Tensor:
        return self._norm.scaled(fields) if self._norm else fields

    @cached_property
    def _error_squares(self) -> Tensor:
        return _sum_squares(self._error)

    @cached_property
    def _true_squares(self) -> Tensor:
        return _sum_squares(self._truth)

    @cached_property
    def _true_sums(self) -> Tensor:
        return self._truth.flatten(2).sum(2)

    @cached_property
    def _true_mean(self) -> Tensor:
        """The true mean of a scalar, and 0 for a vector's component."""
        assert self._norm and self._norm.scalars is not None
        scalars = self._norm.scalars
        return (self._true_sums / self._cells).view(-1, *scalars.shape) * scalars

    @cached_property
    def _mean_squares(self) -> Tensor:
        """The mean square of each true target. With a norm, it is the variance for a scalar."""
        if not self._norm or self._norm.scalars is None:
            return self._true_squares / self._cells
        varying = torch.addcmul(self._truth, self._true_mean, self._fluid, value=-1)
        squares = _sum_squares(varying) / self._cells
        if self._norm.numbers:  # They vary only by rounding, so their size is the typical one.
            squares[:, -self._norm.numbers :] = 0
        return squares.where(squares > (_ROUNDING * self._true_mean.flatten(1)) ** 2, 0)

    @cached_property
    def _size_and_floor(self) -> tuple[Tensor, Tensor]:
        """Each quantity's size, and a lower limit that rises to the typical size near rest."""
        assert self._norm
        size = self._norm.summed(self._mean_squares).sqrt()
        return size, torch.sub(self._norm.typical, size, alpha=1 / NEAR_REST)


def _safe_factor(largest: float) -> float:
    """A power of two, which changes no digit, that brings a very large or small field near 1."""
    exponent = math.frexp(largest)[1]
    return 2.0 ** -max(exponent, -126) if abs(exponent) > _SAFE_EXPONENT else 1.0


def _nan_as_inf(errors: Tensor) -> Tensor:
    """A broken prediction must spoil the mean; NaN would be left out of it."""
    return errors.nan_to_num(nan=torch.inf, posinf=torch.inf)


def _sum_squares(fields: Tensor) -> Tensor:
    return fields.square().flatten(2).sum(2)
