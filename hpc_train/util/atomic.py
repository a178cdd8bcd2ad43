"""Writes that leave either the old file or the whole new one, and checks of stored formats."""

import errno
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hpc_train.util.errors import InputError, RunError
from hpc_train.util.version import FORMAT_VERSION


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block ends without an error."""
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        yield temporary
        _sync(temporary)
        os.replace(temporary, path)
        with suppress(OSError):  # Some network file systems cannot sync a folder.
            _sync(path.parent)
    except (OSError, RuntimeError) as error:
        if full := _lack_of_space(temporary):
            raise RunError(f"Cannot write {path}: {full.strerror}.") from error
        if isinstance(error, RuntimeError):
            raise
        raise RunError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def _lack_of_space(unfinished: Path) -> OSError | None:
    """Try a write. NetCDF calls a full disk "Permission denied", and torch names no cause."""
    try:
        with unfinished.open("ab") as file:
            file.write(bytes(2**16))
        _sync(unfinished)
    except OSError as error:
        return error if error.errno in (errno.ENOSPC, errno.EDQUOT) else None
    return None


def write_atomic(path: Path, content: str | bytes | memoryview) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def remove_leftovers(folder: Path) -> None:
    """Delete the temporary files of killed writers. Nobody may be writing to `folder`."""
    for path in folder.glob(f".*.{'[0-9a-f]' * 8}.tmp"):
        path.unlink(missing_ok=True)


def make_folder(path: Path) -> None:
    """Create a folder for output. One that cannot be written is refused before any work."""
    refuse_backslash(path)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create the folder {path}: {error.strerror}.") from error
    if not os.access(path, os.W_OK):
        raise InputError(f"Cannot write to {path}. Choose another folder.")


def refuse_backslash(folder: Path) -> None:
    if "\\" in str(folder.absolute()):
        raise InputError(
            f"{folder} has a backslash in its path, which NetCDF reads as a slash. Choose another "
            "folder."
        )


def check_format(version: object, path: Path) -> None:
    """Refuse a file from a later release instead of misreading it."""
    if str(version) not in {str(known) for known in range(1, FORMAT_VERSION + 1)}:
        raise InputError(
            f"{path} has format_version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade hpc-train."
        )


def read_json(path: Path) -> dict[str, Any]:
    """A file that this program wrote, without its format version."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        check_format(content.pop("format_version"), path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged. Restore it, or move it away.") from None
    return content


def try_read_json(path: Path) -> dict[str, Any]:
    """The mapping in a JSON file. It is empty if the file is missing or damaged."""
    with suppress(OSError, ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
