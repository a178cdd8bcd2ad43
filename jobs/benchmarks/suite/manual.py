"""Writing the measured lines into the manual's table, and keeping its other lines."""

from pathlib import Path

from hpc_train.util.atomic import write_atomic
from hpc_train.util.errors import InputError
from jobs.benchmarks.suite.record import Record
from jobs.benchmarks.suite.table import lines, measured

START = "<!-- `make bench` writes the table from here. -->"
END = "<!-- `make bench` writes the table up to here. -->"
_HEAD = ["| What | hpc-train | Compared with | Ratio |", "|---|---|---|---|"]


def split(page: Path) -> tuple[str, str, str]:
    """The text before the markers, between them and after them."""
    if not page.is_file():
        raise InputError(f"--manual: {page} is not a file.")
    before, _, rest = page.read_text().partition(START)
    table, end, after = rest.partition(END)
    if not end:
        raise InputError(f"--manual: {page} needs a line {START} and a later line {END}")
    return before, table, after


def write(record: Record, page: Path) -> None:
    """A line is known by its first cell. The targets stay out of the manual."""
    before, table, after = split(page)
    kept = [text for text in table.splitlines() if text.startswith("|") and text not in _HEAD]
    rows = {text.split("|")[1].strip(): text for text in kept}
    new = {cells[0]: f"| {' | '.join(cells[:4])} |" for cells in measured(record)}
    order = [line.what for line in lines(record.conditions)]
    for line in lines(record.conditions):
        if line.is_further_peer and record.of(f"{line.row}_peers"):
            rows.pop(line.what, None)  # An earlier benchmark may have had more finalists.
    rows |= new
    ordered = [rows[what] for what in dict.fromkeys([*order, *rows]) if what in rows]
    body = "\n".join([*_HEAD, *ordered])
    write_atomic(page, f"{before}{START}\n\n{body}\n\n{END}{after}")
