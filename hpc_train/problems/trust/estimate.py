"""`Trust`: from the traits of a new case to its estimated error, intervals and warnings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from hpc_train.geometry.grids import Array
from hpc_train.problems.trust.growth import Growth
from hpc_train.problems.trust.naming import name_the_new, seen_values
from hpc_train.problems.trust.novelty import Novelty
from hpc_train.problems.trust.stored import read_calibration
from hpc_train.problems.trust.traits import Traits
from hpc_train.problems.trust.widths import Widths
from hpc_train.runfiles.calibration import (
    BOUNDS,
    ESTIMATED_ERROR,
    NOVELTY,
    Calibration,
    MeasuredCase,
)
from hpc_train.training.checkpoint import Checkpoint

FEWEST_TRAINED, FEWEST_HELD_OUT = 3, 2
_BY_SHAPE = 3  # A shape that is so many times as novel as its embedding is of another family.
_LEAST_ERROR = 1e-9
_BEST_FITTED = 0.1  # No estimate lies below this quantile of the solved cases' errors.


@dataclass(frozen=True)
class Estimate:
    error: Tensor  # The case's expected `rel_error`; NaN if the run cannot estimate it.
    unfamiliarity: Tensor  # Above 1 there is a warning.
    features: Array  # For `Assessment`, as are the next two.
    signals: Mapping[str, float] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    half_widths: Mapping[str, float] = field(default_factory=dict)  # Per scale and error.

    def intervals(self, values: Mapping[str, Any], scales: Mapping[str, Any]) -> dict[str, Any]:
        """`{name}_low` and `{name}_high` for each of `scales`. See `SolvedCase.misses`.

        They are tensors if the values are, and NaN for a number that was not calibrated.
        """
        bounds: dict[str, Any] = {}
        for name, scale in scales.items():
            error = self.error if isinstance(values[name], Tensor) else self.error.item()
            half = self.half_widths.get(name, math.nan) * scale * error
            ends = (values[name] - half, values[name] + half)
            bounds |= {name + bound: end for bound, end in zip(BOUNDS, ends, strict=True)}
        return bounds


@dataclass(frozen=True)
class Trust:
    """Of one run's weights, or of an ensemble. It is fitted when it is first used.

    A case's estimated error is the product of its signals, each to its power, times a factor that
    makes the estimates right on average on the validation cases.
    """

    members: Sequence[Calibration] = ()
    powers: Mapping[str, float] = field(default_factory=lambda: {NOVELTY: 1.0})
    lacking: str = "There is no error estimate."  # Why there is no calibration, and the remedy.
    validation_error: float | None = None  # An ensemble's, which is below that of its members.

    @classmethod
    def of(cls, saved: Checkpoint, powers: Mapping[str, float]) -> Self:
        if calibration := read_calibration(saved):
            return cls([calibration], powers)
        is_best = saved.position.best_step in (None, saved.position.step)
        epoch = "" if is_best else f" --load_nth_state_file {saved.epoch}"
        return cls((), powers, _how_to_calibrate(saved.path.parent.parent, epoch))

    def joined(self, others: Sequence["Trust"], validation_error: float | None) -> "Trust":
        every = (self, *others)
        if lacking := [own for own in every if not own.members]:
            return lacking[0]
        members = [member for own in every for member in own.members]
        return replace(self, members=members, validation_error=validation_error)

    @property
    def note(self) -> str:
        """Why there is no estimate, as a sentence for the user. Empty if there is one."""
        if not self.members:
            return self.lacking
        if self._held_out.sum() >= FEWEST_HELD_OUT:
            return ""
        return (
            f"There is no error estimate, since it needs at least {FEWEST_HELD_OUT} validation "
            "cases that the weights were not trained on. Train with a validation split."
        )

    def estimate(self, *traits: Traits) -> Estimate:
        """Give the case's traits as each member sees it."""
        unknown = torch.tensor(math.nan, dtype=torch.float64)
        if not self.members:
            features = torch.cat([own.embedding for own in traits]).detach().cpu().double().numpy()
            return Estimate(unknown, torch.zeros_like(unknown), features)
        pairs = list(zip(self._novelties, traits, strict=True))
        each = zip(*(novelty(own.embedding, own.shape) for novelty, own in pairs), strict=True)
        *parts, unfamiliarity = map(_geometric_mean, each)
        signals = dict(zip((NOVELTY, "embedding_novelty", "shape_novelty"), parts, strict=True))
        signals |= {n: _geometric_mean([t.signals[n] for t in traits]) for n in traits[0].signals}
        features = np.concatenate([n.embeddings.features(own.embedding) for n, own in pairs])
        trained, is_new_shape = self.members[0].trained, bool(parts[2] > _BY_SHAPE * parts[1])
        return Estimate(
            unknown if self.note else self._estimated(signals),
            unfamiliarity,
            features / math.sqrt(len(pairs)),
            {name: own.item() for name, own in signals.items()},
            [name_the_new(traits[0].measures, trained, is_new_shape)] if unfamiliarity > 1 else [],
            {} if self.note else self._half_widths,
        )

    def shrinkage(self) -> dict[str, float]:
        """An ensemble's estimated error and intervals, over the geometric mean of its members'."""
        alone = [Trust([member], self.powers) for member in self.members]
        if self.note or any(own.note for own in alone):
            return {}
        errors = self._factor / _geometric_mean([own._factor for own in alone])
        found = {ESTIMATED_ERROR: errors}
        for name, width in self._half_widths.items():
            widths = _geometric_mean([own._half_widths[name] for own in alone])
            found[name] = errors * width / widths
        return {name: own.item() for name, own in found.items()}

    @cached_property
    def growth(self) -> Growth | None:
        """For a run of rollouts. None if it has no estimate."""
        if self.note:
            return None
        cases = [own[0] for own in self._cases if own[0].held_out]
        estimates = self._estimated(self._validation_signals)
        return Growth(cases, estimates.numpy(), FEWEST_HELD_OUT)

    def seen(self, measure: str) -> list[float]:
        """Its values in the training cases. Empty unless all of them have it."""
        return seen_values(measure, self.members[0].trained) if self.members else []

    def _estimated(self, signals: Mapping[str, Any]) -> Tensor:
        """Next to a training case the novelty is tiny, but the network's misfit of it remains."""
        errors = self._errors
        least = min(float(np.quantile(errors, _BEST_FITTED)), errors[self._held_out].mean())
        return torch.clamp(self._factor * self._product(signals), min=least)

    def _product(self, signals: Mapping[str, Any]) -> Any:
        """A signal that the calibration lacks is left out, and one that the case lacks is usual."""
        usual = self._usual_signals
        return math.prod(signals.get(n, usual[n]) ** self.powers[n] for n in usual)

    @cached_property
    def _novelties(self) -> list[Novelty]:
        return [Novelty(own.trained) for own in self.members]

    @cached_property
    def _cases(self) -> list[list[MeasuredCase]]:
        """On (case, member), for the cases that all members have alike."""
        tables = [{(c.name, c.held_out): c for c in own.cases} for own in self.members]
        return [[own[key] for own in tables] for key in tables[0] if all(key in t for t in tables)]

    @cached_property
    def _held_out(self) -> Array:
        return np.array([own[0].held_out for own in self._cases], bool)

    @cached_property
    def _errors(self) -> Array:
        errors = np.array([np.mean([case.error for case in own]) for own in self._cases])
        errors = errors.clip(_LEAST_ERROR)
        if self.validation_error:
            errors *= min(1, self.validation_error / errors[self._held_out].mean())
        return errors

    @cached_property
    def _validation_signals(self) -> dict[str, Tensor]:
        """Each of `powers` that all validation cases have, on (case,)."""
        members = list(zip(*(own for own in self._cases if own[0].held_out), strict=True))
        found: dict[str, list[Tensor]] = {NOVELTY: []}
        for novelty, own in zip(self._novelties, members, strict=True):
            vectors = (np.array([c.embedding for c in own]), np.array([c.shape for c in own]))
            found[NOVELTY].append(novelty(*map(torch.from_numpy, vectors)).total)
        for name in self.powers.keys() - {NOVELTY}:
            if all(name in case.signals for own in members for case in own):
                found[name] = [torch.tensor([c.signals[name] for c in own]) for own in members]
        return {name: _geometric_mean(found[name]) for name in self.powers if name in found}

    @cached_property
    def _usual_signals(self) -> dict[str, Tensor]:
        return {name: own.median() for name, own in self._validation_signals.items()}

    @cached_property
    def _ratios(self) -> Array:
        products = np.asarray(self._product(self._validation_signals))
        return np.asarray(self._errors[self._held_out] / products)

    @cached_property
    def _factor(self) -> Tensor:
        return torch.tensor(self._ratios.mean())

    @cached_property
    def _half_widths(self) -> dict[str, float]:
        errors, held_out = self._errors, self._held_out
        overfit = errors[held_out].mean() / errors[~held_out].mean() if not held_out.all() else 1
        widths, found = Widths(self._ratios / self._ratios.mean(), overfit), {}
        for name in dict.fromkeys(name for own in self._cases for name in own[0].misses):
            misses = [[case.misses.get(name, math.nan) for case in own] for own in self._cases]
            shares = np.mean(misses, axis=1) / errors
            known = np.isfinite(shares)
            if (known & held_out).sum() >= FEWEST_HELD_OUT:
                found[name] = widths.half_width(shares[known & ~held_out], shares[known & held_out])
        return found


def _geometric_mean(values: Sequence[Tensor | float]) -> Tensor:
    stacked = torch.stack([torch.as_tensor(own).cpu().double() for own in values])
    return stacked.clamp(min=1e-30).log().mean(0).exp()


def _how_to_calibrate(run: Path, flags: str) -> str:
    return (
        "There is no error estimate, since these weights are not calibrated. With the data set "
        f"that they were trained on in place, `hpc-train infer {run}{flags}` calibrates them."
    )
