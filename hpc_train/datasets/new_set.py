"""Creating a data set's folder, all or nothing."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError


@contextmanager
def new_set(destination: Path) -> Iterator[Path]:
    """A hidden folder to fill, which becomes `destination` if the block ends well."""
    destination = destination.resolve()
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InputError(f"{destination} exists already. Choose a new or an empty folder.")
    staging = destination.with_name(f".{destination.name}.{secrets.token_hex(4)}.partial")
    try:
        make_folder(staging)
        yield staging
        os.replace(staging, destination)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
