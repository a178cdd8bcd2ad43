"""How long a run and its stages last, and the learning rate along the way."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from hpc_train.config import plugins
from hpc_train.training.position import Position

_FORWARD_SHARE = 0.4  # The share of a step's time that the forward pass takes.
_LAST_STAGE = "the last stage's end"
_EPOCHS, _STEPS, _TIME = "n_epochs", "max_steps", "time_budget"


@dataclass(frozen=True)
class StageProgress:
    """How far the current stage has come."""

    fraction: float  # The share of the stage after the warm-up that is done.
    epochs: int
    cuts: int  # How often a plateau has lowered the learning rate.


Factor = Callable[[StageProgress], float]


@dataclass(frozen=True)
class Plateau:
    factor: float = 0.5
    patience: int = 3  # How many validations without progress are tolerated.
    threshold: float = 1e-4  # The least relative improvement that counts as progress.
    min_factor: float = 0.0

    def __post_init__(self) -> None:
        _require_fractions(factor=self.factor, threshold=self.threshold, min_factor=self.min_factor)
        if self.patience < 0:
            raise ValueError("patience must not be negative")

    def __call__(self, at: StageProgress) -> float:
        return max(self.min_factor, self.factor**at.cuts)


def _linear(end_factor: float = 0.0) -> Factor:
    _require_fractions(end_factor=end_factor)
    return lambda at: 1 - (1 - end_factor) * at.fraction


def _cosine(end_factor: float = 0.0) -> Factor:
    _require_fractions(end_factor=end_factor)
    return lambda at: end_factor + (1 - end_factor) * (1 + math.cos(math.pi * at.fraction)) / 2


def _step(step_size: int | None = None, gamma: float = 0.3) -> Factor:
    _require_fractions(gamma=gamma)
    if step_size is None:
        return lambda at: gamma ** min(3, int(4 * at.fraction))
    if step_size < 1:
        raise ValueError("step_size is a number of epochs, 1 or more")
    return lambda at: gamma ** (at.epochs // step_size)


def _multistep(milestones: Sequence[int] | int | None = None, gamma: float = 0.1) -> Factor:
    _require_fractions(gamma=gamma)
    if milestones is None:
        return lambda at: gamma ** sum(at.fraction >= point for point in (0.6, 0.85))
    epochs = list(milestones) if isinstance(milestones, Sequence) else [milestones]
    if not all(isinstance(epoch, int) and epoch > 0 for epoch in epochs):
        raise ValueError("milestones are whole numbers of epochs, as in [8, 12]")
    return lambda at: gamma ** sum(at.epochs >= epoch for epoch in epochs)


def _exponential(gamma: float | None = None) -> Factor:
    if gamma is None:
        return lambda at: math.pow(0.01, at.fraction)
    _require_fractions(gamma=gamma)
    return lambda at: gamma**at.epochs


def _require_fractions(**values: Any) -> None:
    for name, value in values.items():
        if not isinstance(value, int | float) or not 0 <= value <= 1:
            raise ValueError(f"{name} must be a number from 0 to 1")


def make_decay(name: str, arguments: Mapping[str, Any] | None) -> Factor:
    kinds: dict[str, Callable[..., Factor]] = {
        "constant": lambda: _linear(end_factor=1.0),
        "linear": _linear,
        "cosine": _cosine,
        "step": _step,
        "multistep": _multistep,
        "exponential": _exponential,
        "plateau": Plateau,
    }
    return plugins.call(kinds[name], f"scheduler_args for {name}", arguments)


@dataclass(frozen=True)
class StagePlan:
    """A stage of training as plain data, with all defaults filled in."""

    rate: float  # The peak, scaled for the rank count.
    decay: Factor
    warmup: float = 0.0
    limits: Mapping[str, float] = field(default_factory=dict)  # n_epochs, max_steps, time_budget.
    share: float = 1.0  # Of the run's budget, for a stage without limits.
    blocks: Mapping[str, float] | None = None  # The trainable ones and their factors on the rate.
    depth: int | None = None
    optimizer: str = "sgd"
    arguments: Mapping[str, Any] = field(default_factory=dict)
    clip_norm: float = 0.0
    batches: int = 1  # Global batches per update.


@dataclass
class Schedule:
    """In each stage the rate warms up, and then decays until the nearest of the limits.

    A leg is one such warm-up and decay. Each stage starts one, and so does a change of the run's
    budget: the rate then warms up again, and decays over what is left.
    Limits are kept by their option's name, with epochs counted in batches.
    """

    limits: Mapping[str, float]
    stages: Sequence[StagePlan]
    batches_per_epoch: int
    evaluation_batches: int
    held_out_cost: float = 1.0  # See `Task`.
    calibration_seconds: float = 0.0  # What a time budget keeps for work after the last checkpoint.

    def __post_init__(self) -> None:
        self._limits = self._in_batches(self.limits)
        self._leg: dict[str, Any] = {}

    def begin(self, at: Position) -> bool:
        """Call at the start of a segment. Returns whether the run's budget has changed."""
        if not self._leg:
            self.begin_stage(at)
        if self._leg["budget"] == self._limits:
            return False
        # A run that its last stage has ended goes on in that stage.
        extended = self._leg["extended"] or self._leg["ended"] == _LAST_STAGE
        self._begin_leg(at, self._leg["stage_start"])
        if extended and self._limits:
            self._leg.update(ends={}, extended=True)
        return True

    def begin_stage(self, at: Position) -> None:
        self._begin_leg(at, self._used(at))

    def _begin_leg(self, at: Position, stage_start: Mapping[str, float]) -> None:
        now, (stage, *later) = self._used(at), self.stages[at.stage :]
        ends = {name: stage_start[name] + n for name, n in self._in_batches(stage.limits).items()}
        if later and not ends:
            part = stage.share / sum(other.share for other in (stage, *later) if not other.limits)
            for name, limit in self._limits.items():
                left = limit - now[name] - sum(self._reserved(other, name) for other in later)
                ends[name] = now[name] + (part * left if name == _TIME else round(part * left))
        self._leg = {
            "budget": dict(self._limits),
            "stage_start": dict(stage_start),
            "start": now,
            "ends": ends,
            "extended": False,
            "stage_ended": None,
            "ended": None,
            "plateau": {"best": None, "waited": 0, "cuts": 0},
        }

    def _reserved(self, stage: StagePlan, name: str) -> float:
        """How much of the limit `name` a later stage needs for its own budget."""
        own = self._in_batches(stage.limits)
        if name in own or name == _TIME:
            return own.get(name, 0)
        # An update never spans two epochs, so this is its mean number of batches.
        each = self.batches_per_epoch / math.ceil(self.batches_per_epoch / stage.batches)
        return own.get(_STEPS, 0) * each + own.get(_EPOCHS, 0) / each

    def end_stage(self, reason: str) -> None:
        self._leg["stage_ended"] = self._leg["stage_ended"] or reason

    def stage_is_over(self, at: Position) -> bool:
        """Whether the stage has reached its end. It always takes at least one step."""
        now, is_last = self._used(at), at.stage == len(self.stages) - 1
        if at.step > self._leg["stage_start"][_STEPS]:
            for name, end in self._leg["ends"].items():
                if now[name] + (at.step_seconds if name == _TIME else 0) >= end:
                    self.end_stage(_LAST_STAGE if is_last else name)
        return self._leg["stage_ended"] is not None

    def ended_by(self, at: Position) -> str | None:
        """The limit that leaves no room for another step, if any. The answer is then fixed."""
        if self._leg["ended"] is None:
            now = self._used(at)
            reached = [n for n, limit in self._limits.items() if n != _TIME and now[n] >= limit]
            if _TIME in self._limits and at.step and self._time_left(at) < at.step_seconds:
                reached.append(_TIME)
            if self.stage_is_over(at) and at.stage == len(self.stages) - 1:
                reached.append(self._leg["stage_ended"])
            self._leg["ended"] = reached[0] if reached else None
        return cast(str | None, self._leg["ended"])

    def epochs_left(self, at: Position) -> int | None:
        """The epochs until the budget ends. None for a budget of time alone."""
        limits = dict(self._limits)
        if at.stage == len(self.stages) - 1:
            limits |= {n: min(end, limits.get(n, end)) for n, end in self._leg["ends"].items()}
        steps_per_epoch = math.ceil(self.batches_per_epoch / self.stages[at.stage].batches)
        now = self._used(at)
        per_epoch = {_EPOCHS: self.batches_per_epoch, _STEPS: steps_per_epoch}
        left = (math.ceil((limits[n] - now[n]) / per_epoch[n]) for n in limits.keys() & per_epoch)
        return min(left, default=None)

    def rate(self, at: Position) -> float:
        """The learning rate of the step that starts at `at`."""
        stage, (start, end) = self.stages[at.stage], self._span(at)
        if end < stage.warmup:
            return stage.rate * end / stage.warmup
        fraction = max(0.0, (start - stage.warmup) / (1 - stage.warmup))
        batches = int(self._used(at)[_EPOCHS] - self._leg["stage_start"][_EPOCHS])
        epochs, cuts = batches // self.batches_per_epoch, self._leg["plateau"]["cuts"]
        return stage.rate * stage.decay(StageProgress(fraction, epochs, cuts))

    def observe(self, at: Position, cost: float) -> None:
        """Tell a plateau decay of a validation's score, where lower is better."""
        decay, seen = self.stages[at.stage].decay, self._leg["plateau"]
        if not isinstance(decay, Plateau):
            return
        if seen["best"] is None or cost < seen["best"] - decay.threshold * abs(seen["best"]):
            seen.update(best=cost, waited=0)
        elif seen["waited"] < decay.patience:
            seen["waited"] += 1
        else:
            seen.update(waited=0, cuts=seen["cuts"] + 1)

    def fraction(self, at: Position) -> float:
        """How much is done, with all stages counted as equally long."""
        return (at.stage + self._span(at)[0]) / len(self.stages)

    def _span(self, at: Position) -> tuple[float, float]:
        """The fractions of the leg at which the next step starts and ends."""
        now, start, ends = self._used(at), self._leg["start"], dict(self._leg["ends"])
        for name, limit in self._limits.items():
            own = at.seconds + self._time_left(at) if name == _TIME else limit
            ends[name] = min(own, ends.get(name, own))
        batches = self.stages[at.stage].batches
        strides = {_EPOCHS: batches, _STEPS: 1, _TIME: max(1e-3, at.step_seconds)}
        spans = []
        for name, end in ends.items():
            done, length = now[name] - start[name], max(1e-3, end - start[name])
            spans.append((done / length, (done + strides[name]) / length))
        first, last = max(spans)
        return min(first, 1.0), min(last, 1.0)

    def closing_seconds(self, at: Position) -> float:
        """The time of an evaluation and a checkpoint: measured, or at first a guess."""
        if at.closing_seconds is not None:
            return at.closing_seconds
        return self.evaluation_batches * self.held_out_cost * at.step_seconds * _FORWARD_SHARE

    def is_too_late_to_validate(self, at: Position) -> bool:
        """Whether a costly validation would take the time of the last steps.

        Those have the lowest rates, and a rollout's error falls severalfold during them.
        """
        is_timed = self.held_out_cost > 1 and _TIME in self._limits
        return is_timed and self._time_left(at) < 2 * self.closing_seconds(at)

    def _time_left(self, at: Position) -> float:
        """The time left for steps. The last validation and checkpoint must fit in too."""
        closing = self.closing_seconds(at)
        if at.closing_seconds is None:  # A slow first step must not end the run.
            closing = min(closing, self._limits[_TIME] / 4)
        return self._limits[_TIME] - at.seconds - closing - self.calibration_seconds

    def _used(self, at: Position) -> dict[str, float]:
        """How much of each kind of limit the run has used."""
        batches = at.epoch * self.batches_per_epoch + at.batch
        return {_EPOCHS: batches, _STEPS: at.step, _TIME: at.seconds}

    def _in_batches(self, limits: Mapping[str, float]) -> dict[str, float]:
        return {
            name: n * self.batches_per_epoch if name == _EPOCHS else n for name, n in limits.items()
        }

    def state_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._leg)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._leg = copy.deepcopy(dict(state))
