"""Expanding `~` and environment variables in a job file's paths, as a shell would."""

import os
import re
from collections.abc import Mapping
from string import Template
from typing import Any

from hpc_train.config.groups import OptionGroup
from hpc_train.config.values import split_items
from hpc_train.util.errors import InputError


def with_expanded_paths(
    values: Mapping[str, Any], group: type[OptionGroup], origin: str
) -> dict[str, Any]:
    """Expand the paths in `values`, which are a job file's options, or its `search` section."""

    def expanded(value: Any, option: str) -> Any:
        if isinstance(value, str) and option == "init_from" and "$" in value:
            items = split_items(value)
            value = items if items != [value] else value
        if isinstance(value, list):
            return [expanded(entry, option) for entry in value]
        if isinstance(value, dict):
            return {key: expanded(entry, option) for key, entry in value.items()}
        return expand(value, f"{origin}: {option}") if isinstance(value, str) else value

    paths = group.names_with("is_path")
    return {k: expanded(v, k) if k in paths else v for k, v in values.items()}


def expand(path: str, subject: str) -> str:
    """A path that exists as written is left alone, since a folder may have `$` in its name."""
    if os.path.lexists(path) or os.path.lexists(path.rpartition(":")[0]):  # As in `run:block`.
        return path
    template = Template(path)
    for name in template.get_identifiers():
        if not os.environ.get(name):
            raise InputError(
                f"{subject}: the variable ${name} in '{path}' is not set. Export it, or write $$ "
                "for a dollar sign."
            )
    if re.search(r"\$\{(?!\w+\})", path.replace("$$", "")):
        raise InputError(f"{subject}: '{path}' may hold only $NAME or ${{NAME}}.")
    return os.path.expanduser(template.safe_substitute(os.environ))
