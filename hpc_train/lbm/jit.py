"""Compilation of the inner loops."""

from collections.abc import Callable
from typing import ParamSpec, cast

import numba

P = ParamSpec("P")


def compiled(function: Callable[P, None]) -> Callable[P, None]:
    """Compile on first call, and cache the result on disk where that is possible.

    Fast maths stays off, so results do not depend on the vector width. The cache only notices
    edits to a function's own file, so compiled functions use nothing from other modules.
    """
    try:
        dispatcher = numba.njit(cache=True, error_model="numpy")(function)
    except RuntimeError:  # Neither the install folder nor the user's cache folder is writable.
        dispatcher = numba.njit(error_model="numpy")(function)
    return cast(Callable[P, None], dispatcher)
