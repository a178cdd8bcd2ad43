"""The errors that users see as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

from hpc_train.util import out_of_resources


class InputError(Exception):
    """Options or files were refused before any work. Exit status 2."""


class SharedInputError(InputError):
    """A refusal that every rank has agreed on, so one of them reports it."""


class RunError(Exception):
    """Work that had started could not go on, for a known cause. Exit status 1."""


class PeerLostError(RunError):
    """A collective broke because another rank ended; that rank has the real error."""


class LockLostError(RunError):
    """The run folder belongs to another start now, so nothing more may be written to it."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence with the known name nearest to `name`, or nothing."""
    by_lower = {word.lower(): word for word in known}
    near = get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean '{by_lower[near[0]]}'?" if near else ""


def describe(error: BaseException) -> str:
    """One line for a log or a status file."""
    if line := out_of_resources.explain(error):
        return line
    if isinstance(error, InputError | RunError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")
