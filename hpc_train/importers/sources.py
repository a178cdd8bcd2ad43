"""What every importer finds, yields and raises."""

import pickle
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hpc_train.datasets.files import Fault
from hpc_train.geometry.grids import Array
from hpc_train.importers.settings import Settings
from hpc_train.util.errors import InputError

_DAMAGE = (OSError, EOFError, zipfile.BadZipFile, zlib.error, pickle.UnpicklingError)
MAX_BYTES = 4 * 2**30


@dataclass(frozen=True)
class Source:
    """A file of one or more samples."""

    name: str
    path: Path
    family: str | None = None  # Shared by numbered files that might be time steps of one flow.
    field_files: tuple[Path, ...] = ()  # They hold more fields of the same flow.
    boundary_files: tuple[Path, ...] = ()
    part_files: tuple[tuple[str, Path], ...] = ()  # If `path` is one of several parts: all, named.
    # A series that is read as a trajectory has a source for each time step, with its `time`.
    steps: tuple["Source", ...] = ()
    time: float = 0.0
    lists_times: bool = False  # If not, those times are only the numbers in the files' names.


@dataclass
class ImportedShot:
    """Fields on (y, x) or (z, y, x). One without axes is a parameter."""

    fields: dict[str, Array]
    inputs: list[str]
    targets: list[str]
    coordinates: dict[str, Array] = field(default_factory=dict)  # An axis without any counts cells.
    place: tuple[int, int] | None = None  # Its index and the count, in a file of many.
    attributes: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # Each is printed once for the whole set.
    warnings: dict[str, str] = field(default_factory=dict)  # By kind; the shot records them too.
    own_box: bool = False  # Whether its cells may have another size than the other samples'.

    @classmethod
    def of(cls, inputs: dict[str, Array], targets: dict[str, Array], **more: Any) -> "ImportedShot":
        return cls(inputs | targets, list(inputs), list(targets), **more)

    @property
    def fraction(self) -> float:
        return (self.place[0] + 1) / self.place[1] if self.place else 1.0


class SourceError(Fault):
    """What is wrong with the file being read, and the remedy."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong with a file into a refusal that names it."""
    try:
        yield
    except Fault as fault:
        raise InputError(f"{path}: {fault}") from None
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    except _DAMAGE as error:
        raise InputError(f"{path}: {damaged(error)}") from None


def damaged(cause: object) -> SourceError:
    return SourceError(
        f"it is damaged or of another format ({str(cause).rstrip('.') or 'it ends early'}). "
        "Copy it again, or check --format."
    )


def entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def files(place: Path, suffixes: tuple[str, ...]) -> list[Source]:
    """The file itself, whatever its suffix, or a folder's files."""
    if not place.is_dir():
        return [Source(place.stem, place)]
    return [Source(path.stem, path) for path in entries(place) if path.suffix.lower() in suffixes]


def pairs(place: Path, suffixes: tuple[str, ...]) -> list[Source]:
    """The X file of each pair `*X`, `*Y`. Naming either file of a pair selects both."""
    found = {}
    for source in files(place, suffixes):
        if source.name[-1].upper() in "XY":
            first, _ = partner(source.path, "X"), partner(source.path, "Y")
            found[first] = Source(first.stem[:-1].rstrip("_-") or "data", first)
        elif source.path == place:
            raise SourceError("its name must end in X or Y, as the published pairs' names do.")
    return list(found.values())


def partner(path: Path, letter: str) -> Path:
    wanted = f"{path.stem[:-1]}{letter}{path.suffix}"
    for other in (path.with_name(wanted), *entries(path.parent)):
        if other.name.lower() == wanted.lower() and other.exists():
            return other
    raise InputError(f"{path} has no {wanted} beside it. Put both files in one folder.")


def pick_step(count: int, settings: Settings, what: str = "it has") -> int:
    """The index of the time step that --time chooses among `count`."""
    if settings.time_span:
        raise SourceError("it cannot be read as a trajectory. Pick one step with --time last.")
    if settings.time is None and count > 1:
        raise SourceError(
            f"{what} {count} time steps. Keep them as a trajectory with --time all, or pick one "
            f"with --time last, or --time 0 to {count - 1}."
        )
    if not count or (settings.time or 0) >= count:
        raise SourceError(f"{what} {count} time steps. --time counts them from 0.")
    return (settings.time or 0) % count


def check_bytes(size: int, what: str, remedy: str) -> None:
    """Refuse what is too large to be in memory at once."""
    if size > MAX_BYTES:
        raise SourceError(
            f"{what} takes {size / 2**30:,.1f} GiB, and the limit for what is read at once is "
            f"{MAX_BYTES // 2**30} GiB. {remedy}"
        )
