"""One of the solver's results, beside its published or exact value."""

from dataclasses import dataclass

# Tighter than the generator's, so that a check measures the method's error and not an early stop.
STEADY_TOLERANCE = 2e-5


@dataclass(frozen=True)
class Check:
    case: str
    quantity: str
    value: float
    reference: float | tuple[float, float]  # A value, or a lower and an upper bound.
    tolerance: float  # The largest error that passes. It is relative unless the reference is 0.

    @property
    def bounds(self) -> tuple[float, ...]:
        return self.reference if isinstance(self.reference, tuple) else (self.reference,)

    @property
    def error(self) -> float:
        nearest = min(max(self.bounds[0], self.value), self.bounds[-1])
        return abs(self.value - nearest) / (abs(nearest) or 1)

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance
