"""Reading and writing YAML files of options."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import yaml

from hpc_train.util.atomic import check_format, write_atomic
from hpc_train.util.errors import InputError
from hpc_train.util.text import decode
from hpc_train.util.version import FORMAT_VERSION

MAX_BYTES = 1_000_000


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text, for the options' own types: YAML misreads `1e-3` and `1:00:00`."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            name = str(key.value).replace("-", "_")
            if name in seen:
                raise yaml.MarkedYAMLError(None, None, f"'{name}' is given twice", key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """The file's top-level keys and values, with `-` in a key read as `_`."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES:,} bytes, so it is no job file.")
        content = yaml.load(_plain_spaces(decode(raw)), _TextLoader)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}.") from None
    except yaml.YAMLError:
        raise InputError(f"{path} is not a YAML text file.") from None
    if not isinstance(content, dict | None):
        raise InputError(f"{path} must hold lines of the form `option: value`.")
    values = {str(key).replace("-", "_"): value for key, value in (content or {}).items()}
    check_format(values.pop("format_version", FORMAT_VERSION), path)
    return values


def parse_inline(text: str) -> Any:
    """A list or a mapping as a job file would spell it, from the command line."""
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError:
        raise ValueError("its brackets or commas do not form a YAML list or mapping") from None


def write_yaml(path: Path, values: Mapping[str, Any]) -> None:
    content = {"format_version": FORMAT_VERSION, **values}
    write_atomic(path, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))


def _plain_spaces(text: str) -> str:
    """YAML refuses the tabs that editors indent with, and the no-break spaces of pasted text."""
    text = re.sub(r"(?m)^[ \t\xa0]+", lambda indent: " " * len(indent[0].expandtabs(4)), text)
    return re.sub(r"(?m)^( *[\w-]+:)[\t\xa0]+", r"\1 ", text)
