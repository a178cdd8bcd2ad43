"""What a sweep had to leave out. A cause that many conditions share is named once."""

from collections.abc import Iterable

from hpc_train.generation.shot_plan import listed
from hpc_train.serving.sweeps.plan import Point
from hpc_train.util.errors import InputError

_LISTED = 30


class Failures:
    def __init__(self, unread_rows: Iterable[str]) -> None:
        self._unread = list(unread_rows)
        self._by_cause: dict[str, list[Point]] = {}

    def add(self, point: Point, cause: str) -> None:
        self._by_cause.setdefault(cause, []).append(point)

    def refusal(self) -> InputError:
        """For a sweep of which nothing could be predicted."""
        if len(self._by_cause) == 1 and not self._unread:
            return InputError(*self._by_cause)
        return InputError(f"No condition can be predicted:{listed(self._lines())}")

    def faults(self, predicted: int) -> list[str]:
        if not (count := len(self._unread) + sum(map(len, self._by_cause.values()))):
            return []
        return [f"Predicted {predicted}, and left out {count}:{listed(self._lines(), _LISTED)}"]

    def _lines(self) -> list[str]:
        lines = list(self._unread)
        for cause, (first, *others) in self._by_cause.items():
            more = f", and {len(others)} more" if others else ""
            lines.append(f"At {first.text}{more}: {cause}")
        return lines
