"""Telling a model that it is being written down for another runtime."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_portable = ContextVar("portable", default=False)


@contextmanager
def portable() -> Iterator[None]:
    """Within it, layers avoid operators that ONNX lacks or runs slowly, such as an FFT."""
    token = _portable.set(True)
    try:
        yield
    finally:
        _portable.reset(token)


def is_portable() -> bool:
    return _portable.get()
