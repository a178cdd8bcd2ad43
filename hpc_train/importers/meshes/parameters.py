"""The table that gives each case its numbers: a header, then one row per case."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

import numpy as np

from hpc_train.datasets.layout import SDF
from hpc_train.distributed.console import say
from hpc_train.geometry.grids import Array
from hpc_train.importers.sources import SourceError, reading
from hpc_train.util.errors import suggest
from hpc_train.util.tables.records import read_records

MAX_BYTES = 2**26
RESULTS_NOTE = (
    "These columns are taken for results, and are no inputs: {}. They are stored, and can be "
    "targets. To have one as an input, import with --inputs and name it among the others."
)
# Nu is a Nusselt number and nu a viscosity, so the case of those two counts.
_RESULT = re.compile(
    r"(?:^|[_.-])(?:Nu|St|(?i:c_?[dlmfxyz](?:_?(?:pitch|roll|yaw|max|min|[pfv]))?|l_d|f_?[xyz]"
    r"|drag|lift|(?:down)?force|moment|torque|thrust|nusselt|strouhal|efficiency|loss|dp|delta_?p"
    r"|pressure_?drop|residuals?|iterations))(?:$|[_.-])"
    r"|(?i:^(?:drag|lift|moment)_?coef)"
)


def case_parameters(table: Path | None, case: str) -> dict[str, Array]:
    if table is None:
        return {}
    case = unicodedata.normalize("NFC", case)  # macOS stores a name's accents apart.
    with reading(table):
        status = table.stat()
        if status.st_size > MAX_BYTES:
            raise SourceError("it is larger than 64 MiB. Is it the right file?")
        rows = _rows(table.resolve(), status.st_mtime_ns, status.st_size)
        found = [case] if case in rows else [n for n in rows if _plain(n) == _plain(case)]
        if len(found) != 1:
            raise SourceError(
                f"it has no row for the case {case}. Add one, with its name in the first column or "
                f"in one headed `case`.{suggest(case, rows)}"
            )
    return {name: np.array(value) for name, value in rows[found[0]].items()}


def is_result(column: str, inputs: tuple[str, ...] | None) -> bool:
    """Whether its name says that the solver computed it, and --inputs does not name it."""
    return column not in (inputs or ()) and _RESULT.search(column) is not None


def stated_inputs(inputs: tuple[str, ...], parameters: Collection[str]) -> list[str]:
    """The parameters that --inputs names. The geometry is always an input."""
    names = [name for name in inputs if name not in ("none", SDF)]
    for name in names:
        if name not in parameters:
            raise SourceError(
                f"--inputs names {name}, but its parameters are {', '.join(parameters) or 'none'}."
                + suggest(name, parameters)
            )
    return names


def _plain(name: str) -> str:
    """Spreadsheets save the case 007 as 7, or as 7.0."""
    number = re.fullmatch(r"(\d+)(?:[.,]0+)?", name)
    return number[1].lstrip("0") or "0" if number else name


@lru_cache(maxsize=1)
def _rows(table: Path, *_version: int) -> dict[str, dict[str, float]]:
    notes: list[str] = []
    try:
        rows = read_records(table.read_bytes(), notes)
    except ValueError as error:
        raise SourceError(f"{error}.") from None
    for note in notes:
        say(f"{table}: {note}")
    return rows
