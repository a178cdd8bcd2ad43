"""The result of a call to a flow surrogate, whose error estimate is made when it is asked for."""

from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any


class WithLazyEstimate(dict[str, Any]):
    """The targets by name. It also answers to `extra_names`, which a loop over it does not list.

    So a call costs no more than the network, and a program that loops over the targets still works.
    """

    def __init__(
        self,
        targets: Mapping[str, Any],
        extra_names: Callable[[], Collection[str]] = tuple,
        estimate: Callable[[], Mapping[str, Any]] = dict,
    ) -> None:
        super().__init__(targets)
        self._extra_names, self._estimate = extra_names, cache(estimate)

    def __missing__(self, name: str) -> Any:
        if name not in self._extra_names():
            raise KeyError(name)
        return self._estimate()[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._extra_names()

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy is a plain dict, and does not take the network along."""
        return dict, (list(self.items()),)
