"""OpenFOAM's dictionaries, with their macros and included files. No code in them is run."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.datasets.files import Fault
from hpc_train.datasets.openfoam.lists import GAP, WIDTHS, Encoding, read_block, read_list
from hpc_train.geometry.grids import Array
from hpc_train.util.errors import InputError

_TOKEN = re.compile(
    GAP + rb'("(?:[^"\\]|\\.)*+"|#\{.*?#\}|\$\{[^{}]*+\}|[{}()\[\];]'
    rb'|(?:(?!//|/\*)[^\s{}()\[\];"])++|\Z)',
    re.DOTALL,
)
_ARGUMENTS = re.compile(rb"\([^\s;{}]*\)")  # The rest of a keyword such as div(phi,U).
_CALL = re.compile(rb"\s*+\(")
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
_CLOSING = {"(": ")", "[": "]"}
_INCLUDES = ("#include", "#includeIfPresent", "#sinclude")
_HEADER_BYTES = 2**13


class Dictionary(dict[str, Any]):
    """An entry is a dictionary, or a list of words, numbers, lists and arrays.

    A keyword in quotes is a regular expression, and keeps its quotes here.
    """

    def section(self, *names: str) -> "Dictionary":
        """The dictionary within dictionaries of those names, or an empty one."""
        found: Any = self
        for name in names:
            found = found.get(name)
            if not isinstance(found, Dictionary):
                return Dictionary()
        return found  # type: ignore[no-any-return]

    def items_of(self, name: str) -> list[Any]:
        entry = self.get(name)
        return entry if isinstance(entry, list) else []

    def word(self, name: str) -> str:
        return next((own.strip('"') for own in self.items_of(name) if isinstance(own, str)), "")

    def words(self, name: str) -> list[str]:
        """The words of a list such as (wing "flap.*"), with their quotes."""
        entry = self.items_of(name)
        listed = entry[-1] if entry and isinstance(entry[-1], list) else entry
        return [own for own in listed if isinstance(own, str)]

    def numbers(self, name: str) -> Array | None:
        """An entry's number, vector or field. None if it is missing, or if code computes it."""
        entry = self.items_of(name)
        if entry and not any(isinstance(own, str) and own[0] in "#$" for own in entry):
            with suppress(TypeError, ValueError):
                return np.asarray(entry[-1], np.float64)
        return None

    def number(self, name: str) -> float | None:
        value = self.numbers(name)
        return None if value is None or value.ndim else float(value)


def matches(pattern: str, name: str) -> bool:
    """Whether a word, or a regular expression in quotes, stands for `name`."""
    if pattern.startswith('"'):
        with suppress(re.error):
            return re.fullmatch(pattern.strip('"'), name) is not None
    return pattern == name


def stored(path: Path) -> Path | None:
    """The file, or its compressed form, if either exists."""
    return next((p for p in (path, path.with_name(f"{path.name}.gz")) if p.is_file()), None)


@contextmanager
def opened(path: Path, case: Path, processor: int = 0) -> Iterator["Parser"]:
    """A parser that has read the header. Any fault in the block is blamed on the file."""
    try:
        parser = Parser(_content(path), path, case)
        if parser.header.word("class") == "decomposedBlockData":
            # Only the first processor's part of a collated file is sure to have a header.
            first, own = (read_block(parser.content, parser.position, n) for n in (0, processor))
            parser = Parser(own, path, case, Parser(first, path, case).header)
        yield parser
    except Fault as fault:
        raise InputError(f"{path}: {fault}.") from None
    except RecursionError:
        raise InputError(f"{path} includes itself, or is nested too deeply.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {getattr(error, 'filename', 0) or path}: {cause}.") from None


def read_dictionary(path: Path, case: Path) -> Dictionary:
    """The file's entries, or none if there is no such file."""
    if not stored(path):
        return Dictionary()
    with opened(path, case) as parser:
        return parser.dictionary()


def class_of(path: Path) -> str:
    """The class that a file's header states, such as volScalarField, without reading the rest."""
    with suppress(OSError, EOFError, zlib.error):
        classes = re.findall(rb"\bclass\s+([\w:<>]+)\s*;", _content(path, _HEADER_BYTES))
        return next((own.decode() for own in classes if own != b"decomposedBlockData"), "")
    return ""


def _content(path: Path, size: int = -1) -> bytes:
    path = stored(path) or path
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        return file.read(size)


class Parser:
    def __init__(
        self, content: bytes, path: Path, case: Path, header: Dictionary | None = None
    ) -> None:
        self.content, self.position = content, 0
        self._path, self._case = path, case
        self.header, self.encoding = header or Dictionary(), Encoding()
        if self._token() == "FoamFile" and self._token() == "{":
            self._entries([self.header], "}")
        else:
            self.position = 0
        self.encoding = Encoding.of(self.header.word("format"), self.header.word("arch"))

    def array(self, kind: str) -> Array:
        values, self.position = read_list(self.content, self.position, kind, self.encoding)
        return values

    def dictionary(self) -> Dictionary:
        return self._entries([Dictionary()], "")

    def listed_dictionaries(self) -> Dictionary:
        """Named dictionaries in a list, as in the file `boundary`."""
        while (token := self._token()) != "(":
            if not token.isdigit():
                raise Fault("it holds no list of patches")
        return self._entries([Dictionary()], ")")

    def _token(self) -> str:
        """The next word or sign, or "" at the end of the file."""
        if not (found := _TOKEN.match(self.content, self.position)):
            raise Fault("a quotation or a comment in it is not closed")
        self.position = found.end()
        return found[1].decode(errors="replace")

    def _accept(self, wanted: str) -> bool:
        position = self.position
        if not (is_next := self._token() == wanted):
            self.position = position
        return is_next

    def _entries(self, scopes: list[Dictionary], end: str) -> Dictionary:
        """Fills the last of `scopes`. The others are the dictionaries around it."""
        own = scopes[-1]
        while (key := self._token()) != end:
            if not key:
                raise Fault("it ends early. Copy it again, or let the solver finish writing")
            if key.startswith("#"):
                self._directive(key, scopes)
            elif key.startswith("$") and isinstance(other := _lookup(key, scopes), Dictionary):
                own.update(other)
            elif key != ";":
                if arguments := _ARGUMENTS.match(self.content, self.position):
                    self.position = arguments.end()
                    key += arguments[0].decode(errors="replace")
                own[key] = self._entry(key, scopes)
        return own

    def _entry(self, key: str, scopes: list[Dictionary]) -> Any:
        if self._accept("{"):  # A second dictionary of one name adds to the first.
            return self._entries([*scopes, Dictionary(scopes[-1].section(key))], "}")
        items = self._items(scopes, ";")
        return items[0] if len(items) == 1 and isinstance(items[0], Dictionary) else items

    def _items(self, scopes: list[Dictionary], end: str) -> list[Any]:
        items: list[Any] = []
        while (token := self._token()) != end:
            if not token:
                raise Fault(f"it ends where a {end} is due")
            if token in _CLOSING:
                items.append(self._items(scopes, _CLOSING[token]))
            elif token == "{" and items[-1:] == ["#eval"]:
                self._items(scopes, "}")
            elif token == "{":
                items.append(self._entries([*scopes, Dictionary()], "}"))
            elif token.startswith("List<") and token[5:-1] in WIDTHS:
                items.append(self.array(token[5:-1]))
            elif token.startswith("$") and (value := _lookup(token, scopes)) is not None:
                items += value if isinstance(value, list) else [value]
            else:
                items.append(float(token) if _NUMBER.fullmatch(token) else token)
        return items

    def _directive(self, name: str, scopes: list[Dictionary]) -> None:
        if name in _INCLUDES:
            self._include(self._token().strip('"'), scopes, is_optional=name != "#include")
        elif name == "#includeFunc":
            function = Dictionary()
            if (path := self._case / "system" / (key := self._token())).is_file():
                function = Parser(_content(path), path, self._case)._entries(
                    [*scopes, function], ""
                )
            if _CALL.match(self.content, self.position) and self._accept("("):
                self._items(scopes, ")")
            scopes[-1][key] = Dictionary({"type": [key]} | function)
        elif name == "#remove":
            self._items(scopes, ")") if self._accept("(") else scopes[-1].pop(self._token(), None)
        else:  # Such as #includeEtc, whose files belong to the installation.
            self.position = self.content.find(b"\n", self.position) + 1 or len(self.content)

    def _include(self, name: str, scopes: list[Dictionary], *, is_optional: bool) -> None:
        name = re.sub(r"^<(system|constant)>", r"<case>/\1", name)
        name, in_case = re.subn(r"^(<case>|\$FOAM_CASE|\$\{FOAM_CASE\})/*", "", name)
        path = (self._case if in_case else self._path.parent) / name
        # Any other variable points into an installation, which this machine may lack.
        if stored(path) or not (is_optional or "$" in name or "<" in name):
            Parser(_content(path), path, self._case)._entries(scopes, "")


def _lookup(macro: str, scopes: list[Dictionary]) -> Any:
    """What a macro such as $speed, $../speed or ${:flow.speed} stands for, or None."""
    name = macro[1:].strip("{}")
    if name.startswith((":", "!", "/")):
        name, scopes = name[1:], scopes[:1]
    while name.startswith(".."):
        name, scopes = name[3 if name.startswith("../") else 1 :], scopes[:-1] or scopes
    *sections, last = re.split("[./]", name.lstrip("./"))
    for scope in reversed(scopes):
        if (found := scope.get(name, scope.section(*sections).get(last))) is not None:
            return found
    return None
