"""Loading a user's own class from its name, `package.module:Name`."""

import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from hpc_train.config import search_path
from hpc_train.util.errors import InputError, describe, suggest

T = TypeVar("T")
_Keywords = Mapping[str, Any] | None

# The options that name code, and the base class for each. Importing these would load torch.
BASES = {
    "model_name": "torch.nn.Module",
    "task": "hpc_train.Task",
    "hooks": "hpc_train.Hook",
    "monitors": "hpc_train.Monitor",
}
_TRUST = "If you trust its author, add --trust_code (in Python, trust_code=True)."


def is_plugin(name: str) -> bool:
    return ":" in name


def build(
    name: str, option: str, kind: type[T], arguments: _Keywords = None, offered: _Keywords = None
) -> T:
    """Call `name` with the user's `arguments`, and with those of `offered` that it takes."""
    made = call(_load(name, option), f"{option} {name}", arguments, offered)
    if not isinstance(made, kind):
        raise InputError(
            f"{option} {name} must give a {kind.__name__}, and gives {type(made).__name__}."
        )
    return made


def call(make: Callable[..., T], what: str, arguments: _Keywords, offered: _Keywords = None) -> T:
    signature = inspect.signature(make)
    named = {key: value for key, value in (offered or {}).items() if key in signature.parameters}
    values = named | dict(arguments or {})
    try:
        signature.bind_partial(**values)  # Names an unknown argument before a missing one.
        signature.bind(**values)
        return make(**values)
    except (TypeError, ValueError) as error:
        own = [key for key in signature.parameters if key not in named]
        unknown = next((key for key in values if key not in signature.parameters), None)
        listed = ", ".join(own) or "nothing"
        hint = f" It takes: {listed}.{suggest(unknown, own)}" if unknown else ""
        raise InputError(f"{what}: {str(error).rstrip('.')}.{hint}") from None


def check_names(name: str, option: str, arguments: Mapping[str, Any]) -> None:
    """Refuse an argument that `name` does not take, without calling it."""
    signature = inspect.signature(_load(name, option))
    try:
        signature.bind_partial(**arguments)
    except TypeError as error:
        known = ", ".join(signature.parameters) or "nothing"
        raise InputError(f"{option} {name}: {error}. It takes: {known}.") from None


def takes(name: str, option: str, argument: str) -> bool:
    return argument in inspect.signature(_load(name, option)).parameters


def require_class(name: str, option: str) -> None:
    """Refuse a `name` from a run's files, before any call, unless it is a fitting subclass."""
    package, *inner = name.partition(":")[0].split(".")
    # Such modules hold no fitting class, and merely importing some of them starts a program.
    is_program = package in sys.stdlib_module_names or "__main__" in inner
    # This package's internal hooks write to whatever path their arguments give.
    is_internal = package == "hpc_train" and bool(inner)
    found = None if is_program or is_internal else _load(name, option)
    if not (inspect.isclass(found) and issubclass(found, pkgutil.resolve_name(BASES[option]))):
        raise InputError(
            f"{option} {name} comes from the files of a run or study, and is not a class of your "
            f"own derived from {BASES[option]}, so it was not called. {_TRUST}"
        )


def _load(name: str, option: str) -> Callable[..., Any]:
    module_name, _, attribute = name.partition(":")
    search_path.add_users_entries()
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        if folder := search_path.folder_that_withholds(error):
            raise InputError(
                f"{option} {name} needs Python code from inside {folder}, and the folder of a run "
                f"or study is only read as data. {_TRUST}"
            ) from None
        raise InputError(
            f"{option} {name}: cannot import {module_name} ({describe(error)}). Modules are looked "
            "for on PYTHONPATH and in the working directory."
        ) from None
    found: Callable[..., Any] | None = getattr(module, attribute, None)
    if not callable(found):
        raise InputError(
            f"{option} {name}: {module_name} has no class {attribute}."
            + suggest(attribute, dir(module))
        )
    return found
