"""Splitting a file into lines of cells, and telling a table's rows from its header and notes."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hpc_train.util.tables.numbers import DECIMAL, decimal_marks, is_missing, is_number, read_column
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
# A row in brackets, as in `(0, 0)` or `[[0, 0],`. One or two such lines alone are notes.
_BRACKETED = re.compile(r'[\s"]*+[(\[]++([^()\[\]]++)[)\]]++[\s",;]*+')
# The typographic minus, and the full-width minus, plus and point.
_PLAIN_SIGNS = str.maketrans("\u2212\uff0d\uff0b\uff0e", "--+.")
_PADDING = " \t\xa0\u200b\ufeff\x00\x1a"


class TextLine(NamedTuple):
    number: int
    cells: list[str]
    separator: str
    is_comment: bool = False  # The cells then follow the comment sign. They may be a header.

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def text(self) -> str:
        """The start of the line, quoted for a message."""
        return repr(self.separator.join(self.filled)[:40])

    def is_text(self) -> bool:
        return not any(is_number(cell) or is_missing(cell) for cell in self.cells)

    def is_all_numbers(self) -> bool:
        return not self.is_comment and len(self.filled) > 1 and all(map(is_number, self.filled))

    def is_detail(self) -> bool:
        """Whether it gives one property, as in `Thickness: 12 %`."""
        return re.match(r"[^\W\d][^:=]*[:=](\s|$)", self.filled[0]) is not None

    def is_summary(self) -> bool:
        pattern = r"(?i)(grand )?(totals?|sum|summe|gesamt|mean|average):?"
        return re.fullmatch(pattern, self.filled[0]) is not None

    def names(self) -> list[str]:
        """A header's column names. Where spaces separate the columns, `x [m]` is one name."""
        names: list[str] = []
        for cell in self.cells:
            if self.separator == SPACE and names and UNIT.fullmatch(cell):
                names[-1] += f" {cell}"
            else:
                names.append(cell)
        return names

    def check_width(self, width: int) -> None:
        """Where spaces separate the columns, a missing cell would shift the others."""
        is_short = self.separator == SPACE and len(self.cells) < width
        if is_short or any(self.cells[width:]):
            commas = "Quote a cell that has a comma; with decimal commas, separate by semicolons"
            remedy = commas if self.separator == "," else "Give every row the same columns"
            raise ValueError(
                f"line {self.number} has {len(self.cells)} columns, where {width} were expected: "
                f"{self.text}. {remedy}"
            )


def read_lines(content: bytes) -> list[TextLine]:
    """The lines that hold anything. A gap in their numbers stands for empty lines."""
    texts = re.split(r"\r\n?|\n", decode(content).translate(_PLAIN_SIGNS))
    bracketed = [_BRACKETED.fullmatch(text) for text in texts]
    if sum(bool(found and re.search(r"\d", found[1])) for found in bracketed) >= 3:
        texts = [found[1] if found else text for found, text in zip(bracketed, texts, strict=True)]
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
    """The mark that sets a number apart in most lines, or else the one that most lines have."""
    texts = [text for text in texts if not _COMMENT.match(text)]
    votes = Counter(mark for text in texts if (mark := _vote(text)))
    if not votes and not any(is_number(word) for text in texts for word in text.split()):
        votes.update(mark for text in texts for mark in _SEPARATORS if mark in text)
    return max(SPACE + _SEPARATORS, key=lambda mark: votes[mark])


def _vote(text: str) -> str | None:
    """The separator that this line suggests. Notes have spaces too, so those only beat a comma."""
    numbers = [word for word in text.split() if is_number(word)]
    for mark in (mark for mark in _SEPARATORS if mark in text.strip()):
        if mark == "," and len(numbers) > 1 and "," in "".join(numbers):
            return SPACE
        if any(map(is_number, _split(text, mark))):
            return mark
    return None


def _whole_row(texts: list[str], separator: str) -> tuple[str, int]:
    """Join the lines that a quoted cell spans. Return the row, and how many lines it took."""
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


def _line(number: int, text: str, separator: str) -> TextLine:
    has_tabs = separator == "\t" and "\t" in text.strip()
    if not has_tabs and (found := _ONLY_NUMBERS.fullmatch(text)):
        return TextLine(number, found[1].split(), SPACE)
    if separator not in text.strip(SPACE) or (separator == "\t" and not has_tabs):
        separator = SPACE
    cells = _split(text, separator)
    sign = _COMMENT.match(text)
    if sign and not is_missing(cells[0]):
        return TextLine(number, _split(text[sign.end() :], separator), separator, True)
    return TextLine(number, cells, separator)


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


def find_header(lines: list[TextLine], is_header: Callable[[list[str]], bool]) -> int | None:
    """The place of the widest line that `is_header`, above any line of numbers alone."""
    best, widest, has_rows = None, 1, False
    for place, line in enumerate(lines[:-1]):
        if line.is_all_numbers():
            break
        if not line.is_text():
            has_rows |= best is not None and not line.is_comment
        elif is_header(names := line.names()):
            width = sum(map(bool, names))
            if width > widest or (width == widest and not has_rows):
                best, widest, has_rows = place, width, False
    return best


def without_comments(lines: list[TextLine]) -> list[TextLine]:
    """The lines that are no comments. In a first column of names, `#5` is a name."""
    rows = (line for line in lines if not line.is_comment and not line.is_text())
    first = next(rows, None)
    has_names = first is None or not is_number(first.cells[0])
    kept = []
    for line in lines:
        if not line.is_comment:
            kept.append(line)
        elif has_names and line.cells[0].isdigit() and any(map(is_number, line.cells[1:])):
            is_row = first is None or len(line.cells) == len(first.cells)
            if is_row and (first is None or first.cells[0]):
                kept.append(
                    TextLine(line.number, [f"#{line.cells[0]}", *line.cells[1:]], line.separator)
                )
    return kept


def read_columns(
    rows: list[TextLine], columns: Sequence[int], names: Sequence[str], usual_mark: str = ""
) -> list[list[float]]:
    """`usual_mark` is the decimal mark if no cell shows it."""
    cells = [[row.cell(column) for row in rows] for column in columns]
    marks = decimal_marks(cell for own in cells for cell in own if is_number(cell))
    if any(row.separator == ";" for row in rows) and any(map(_may_have_thousands, cells)):
        usual_mark = ","
    lines, marks = [row.number for row in rows], marks or set(usual_mark)
    return [read_column(own, lines, name, marks) for own, name in zip(cells, names, strict=True)]


def _may_have_thousands(cells: list[str]) -> bool:
    """As in 500 beside 1.000. A program that wrote three decimals would have written 500.000."""
    return any(map(str.isdigit, cells)) and any(re.fullmatch(r"\d+\.\d\d0", cell) for cell in cells)
