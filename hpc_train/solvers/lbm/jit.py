"""Compiling the solver's inner loops with numba."""

from collections.abc import Callable
from typing import ParamSpec, cast

import numba

P = ParamSpec("P")


def compiled(function: Callable[P, None]) -> Callable[P, None]:
    """Compile on first call, and cache the result on disk where that is possible.

    The cache only notices edits to a function's own file, so all compiled code is in one file.
    After a change to the lattices, the lanes or the links' fields, touch that file too.
    """
    try:
        dispatcher = numba.njit(cache=True, error_model="numpy")(function)
    except RuntimeError:  # Neither the install folder nor the user's cache folder is writable.
        dispatcher = numba.njit(error_model="numpy")(function)
    return cast(Callable[P, None], dispatcher)
