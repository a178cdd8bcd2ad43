"""Splitting a file into lines of cells."""

import csv
import re
from collections import Counter
from typing import NamedTuple

from hpc_train.util.tables.numbers import DECIMAL, is_missing, is_number
from hpc_train.util.text import decode

SPACE = " "
UNIT = re.compile(r"\[[^\]]*\]|\([^)]*\)")
# A comma comes last, since it is part of a number wherever another of these separates numbers.
_SEPARATORS = ";\t|,"
_VOTING_LINES = 2000
_LINES_IN_A_CELL = 20
_ONLY_NUMBERS = re.compile(rf"\s*+((?!,){DECIMAL}(?:\s++(?!,){DECIMAL})++)\s*+(?:[#!].*)?")
_NUMBER_AND_COMMENT = re.compile(rf"({DECIMAL})\s*+[#!].*")
_COMMENT = re.compile(r"\s*+(?:#++|!|%|//)")
# The typographic minus, and the full-width minus, plus and point.
_PLAIN_SIGNS = str.maketrans("\u2212\uff0d\uff0b\uff0e", "--+.")
_PADDING = " \t\xa0\u200b\ufeff\x00\x1a"


class Line(NamedTuple):
    number: int
    cells: list[str]
    separator: str
    is_comment: bool = False  # Its cells are then those after the sign, as they may be a header.

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def text(self) -> str:
        """For a message."""
        return repr(self.separator.join(self.filled)[:40])


def read_lines(content: bytes) -> list[Line]:
    """Those that hold anything. A gap in their numbers stands for empty ones."""
    texts = re.split(r"\r\n?|\n", decode(content).translate(_PLAIN_SIGNS))
    separator = _separator(texts[:_VOTING_LINES])
    lines, row = [], 0
    while row < len(texts):
        text, count = texts[row], 1
        if '"' in text and not _COMMENT.match(text):
            text, count = _whole_row(texts[row : row + _LINES_IN_A_CELL], separator)
        line = _line(row + 1, text, separator)
        if any(line.cells):
            lines.append(line)
        row += count
    return lines


def _separator(texts: list[str]) -> str:
    """The one that sets a number apart in most lines. Failing that, the one that most have."""
    texts = [text for text in texts if not _COMMENT.match(text)]
    votes = Counter(mark for text in texts if (mark := _vote(text)))
    if not votes and not any(is_number(word) for text in texts for word in text.split()):
        votes.update(mark for text in texts for mark in _SEPARATORS if mark in text)
    return max(SPACE + _SEPARATORS, key=lambda mark: votes[mark])


def _vote(text: str) -> str | None:
    """Spaces count only against a comma, since notes have them too."""
    numbers = [word for word in text.split() if is_number(word)]
    for mark in (mark for mark in _SEPARATORS if mark in text.strip()):
        if mark == "," and len(numbers) > 1 and "," in "".join(numbers):
            return SPACE
        if any(map(is_number, _split(text, mark))):
            return mark
    return None


def _whole_row(texts: list[str], separator: str) -> tuple[str, int]:
    """The first line with those that a quoted cell runs on into, and how many these are."""
    reader = csv.reader((f"{text}\n" for text in texts), delimiter=separator, strict=True)
    try:
        next(reader)
    except csv.Error:
        return texts[0], 1
    width = len(_split(texts[0], separator))
    for text in texts[1 : reader.line_num]:  # A stray quote must not swallow rows.
        cells = text.split(separator)
        if len(cells) == width and any(is_number(cell.strip()) for cell in cells):
            return texts[0], 1
    return SPACE.join(texts[: reader.line_num]), reader.line_num


def _line(number: int, text: str, separator: str) -> Line:
    has_tabs = separator == "\t" and "\t" in text.strip()
    if not has_tabs and (found := _ONLY_NUMBERS.fullmatch(text)):
        return Line(number, found[1].split(), SPACE)
    if separator not in text.strip(SPACE) or (separator == "\t" and not has_tabs):
        separator = SPACE
    cells = _split(text, separator)
    sign = _COMMENT.match(text)
    if sign and not is_missing(cells[0]):
        return Line(number, _split(text[sign.end() :], separator), separator, True)
    return Line(number, cells, separator)


def _split(text: str, separator: str) -> list[str]:
    if separator == SPACE:
        text = SPACE.join(text.split())
    cells = text.split(separator)
    if '"' in text and len(text) < csv.field_size_limit():
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    cells = [cell.strip(_PADDING).strip("'") for cell in cells]
    return _without_comment(cells) if "#" in text or "!" in text else cells


def _without_comment(cells: list[str]) -> list[str]:
    """A comment follows a number. In a name, such as `corner #5`, the sign is text."""
    for column, cell in enumerate(cells[1:], 1):
        if not is_missing(cell) and (found := _NUMBER_AND_COMMENT.fullmatch(cell)):
            return [*cells[:column], found[1]]
        is_sign = cell[:1] in ("#", "!") and not is_missing(cell)
        if is_sign and is_number(cells[column - 1]):
            rest = cells[column + 1 :]
            if cell in ("#", "!") or not (rest and all(map(is_number, rest[:1]))):
                return cells[:column]
    return cells
