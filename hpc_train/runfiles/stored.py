"""Dataclasses as the plain values that files hold, and back again, with their types checked.

The stored keys are a promise to users. To rename a field, keep its key with
`Annotated[int, Field(alias="old_name")]`. A test lists every record's keys.
"""

import json
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from hpc_train.runfiles.migrations import FileKind, migrate
from hpc_train.util.atomic import read_json, write_atomic
from hpc_train.util.errors import InputError
from hpc_train.util.version import FORMAT_VERSION

T = TypeVar("T")
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def to_stored(record: object) -> dict[str, Any]:
    return cast(dict[str, Any], _adapter(type(record)).dump_python(record, by_alias=True))


def from_stored(kind: type[T], stored: object, source: Path | str) -> T:
    """`source` is the file that held it, for the message."""
    try:
        return cast(T, _adapter(kind).validate_python(stored))
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise InputError(
            f"{source} is damaged ({place}: {problem['msg']}). Restore it, or move it away."
        ) from None


def read_record(kind: type[T], path: Path, file_kind: FileKind, **unstored: Any) -> T:
    """From a JSON file. `unstored` are the fields that the file does not hold."""
    return from_stored(kind, migrate(file_kind, read_json(path)) | unstored, path)


def write_record(path: Path, stored: Mapping[str, Any]) -> None:
    write_atomic(path, json.dumps({"format_version": FORMAT_VERSION, **stored}, indent=2) + "\n")
