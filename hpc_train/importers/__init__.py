"""Converting data sets from other layouts, all or nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from hpc_train.datasets.find_files import SPLIT_FOLDERS, split_folders
from hpc_train.datasets.trajectories.times import Times
from hpc_train.datasets.writer import new_set
from hpc_train.distributed.console import progress, say
from hpc_train.importers.frames import ImportedTrajectory
from hpc_train.importers.mesh_shots.case import MeshCase, MeshSeries
from hpc_train.importers.mesh_shots.set_writer import MeshSetWriter
from hpc_train.importers.set_writer import SetWriter
from hpc_train.importers.settings import Settings, parse_settings
from hpc_train.importers.sources import ImportedShot, Source, files, pairs, reading
from hpc_train.util.errors import InputError, suggest


@dataclass(frozen=True)
class _Format:
    """`module` has the format's `CREDIT` and `SUFFIXES`, and `read`, which yields its shots."""

    module: str
    options: tuple[str, ...] = ()
    find: Callable[[Path, tuple[str, ...]], list[Source]] | None = files  # None: the module's own.
    keeps_points: bool = False  # Whether its shots are mesh shots.


_MESH_OPTIONS = ("parameters", "inputs", "rename", "reference")
_TIME = ("time", "time_step")

FORMATS = {
    "deep-flow-prediction": _Format("deep_flow_prediction"),
    "deepcfd": _Format("deepcfd", (), pairs),
    "flowbench": _Format("flowbench", ("fluid_side",), pairs),
    "npz": _Format("npz", ("axes", "inputs", "rename", *_TIME, "fluid_side")),
    "pdebench": _Format("pdebench", _TIME),
    "the-well": _Format("the_well", _TIME),
    "openfoam": _Format("mesh_shots.openfoam", (*_MESH_OPTIONS, "walls", *_TIME), None, True),
    "points": _Format("mesh_shots.points", (*_MESH_OPTIONS, "fluid_side"), None, True),
    "vtk": _Format("mesh_shots.vtk", (*_MESH_OPTIONS, "walls", *_TIME, "fluid_side"), None, True),
}
# With --grid, the meshes of these formats are resampled.
_GRID_OPTIONS = ("grid", "bounds", "walls", *_MESH_OPTIONS, *_TIME)
_RESAMPLED = {
    "openfoam": _Format("openfoam_on_grid", _GRID_OPTIONS, None),
    "vtk": _Format("vtk_on_grid", (*_GRID_OPTIONS, "fluid_side"), None),
}


def import_data(
    source: Path,
    destination: Path,
    format_name: str,
    notes: list[str] | None = None,
    **options: str,
) -> int:
    """Convert a file or a folder, keeping its split folders. Returns the number of shots.

    `options` are those of the command, as text. `notes` gets what was decided and warned of.
    """
    importer, known = load_format(format_name, options)
    settings = parse_settings(options)
    with new_set(destination) as staging, progress("Importing") as show:
        found = find_sources(importer, known, source, settings)
        notes = [] if notes is None else notes
        symmetries = getattr(importer, "SYMMETRIES", None)
        writer: SetWriter | MeshSetWriter = SetWriter(staging, notes, options, symmetries)
        if known.keeps_points:
            writer = MeshSetWriter(staging, notes, [item for _, item in found], settings, options)
        times: list[Times] = []
        for done, (split, item) in enumerate(found):
            with reading(item.path):
                for sample in importer.read(item, settings):
                    if series := _series_of(sample):
                        times.append(series.plan.times)
                    if series and not getattr(sample, "place", None):  # It fills its source.
                        _show_steps(series, show, done, len(found), item.name)
                    writer.add(split, item, sample)
                    show((done + sample.fraction) / len(found), item.name)
        if not writer.count:
            raise InputError(f"{source} holds no samples.")
        writer.finish(importer.CREDIT or source.resolve().name)
    if times:
        least, most = (pick(own.frames for own in times) for pick in (min, max))
        frames = f"{least:,}" if least == most else f"{least:,} to {most:,}"
        step = f"{times[0].step:.6g} {times[0].units}".rstrip()
        say(f"Frames per trajectory: {frames}. Time step: {step}.")
    return writer.count


def _series_of(sample: ImportedShot | MeshCase) -> ImportedTrajectory | MeshSeries | None:
    if isinstance(sample, MeshCase):
        return sample.series
    return sample if isinstance(sample, ImportedTrajectory) else None


def _show_steps(
    series: Any, show: Callable[[float, str], None], done: int, count: int, name: str
) -> None:
    """Moves the progress bar as the time steps of source number `done` are read."""
    read, (first, *_, last) = series.read, series.plan.stored

    def read_and_show(index: int) -> Any:
        show((done + (index - first) / (last - first + 1)) / count, name)
        return read(index)

    series.read = read_and_show


def load_format(name: str, options: dict[str, str]) -> tuple[ModuleType, _Format]:
    """The module that reads a format, after checking that the `options` apply to it."""
    name = name.lower().replace("_", "-")
    if name not in FORMATS:
        raise InputError(
            f"Unknown format '{name}'; the formats are {', '.join(FORMATS)}."
            + suggest(name, FORMATS)
        )
    is_resampled = name in _RESAMPLED and "grid" in options
    known = _RESAMPLED[name] if is_resampled else FORMATS[name]
    what = f"{name} with --grid" if is_resampled else name
    for option in options:
        if option not in known.options:
            takers = [other for other, own in FORMATS.items() if option in own.options]
            takers = takers or list(_RESAMPLED)
            need = " with --grid" if option == "bounds" else ""
            raise InputError(
                f"--{option} does not apply to {what}, only to {', '.join(takers)}{need}. "
                "Leave it out."
            )
    try:
        return import_module(f"{__name__}.{known.module}"), known
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("pyvista", "vtkmodules"):
            raise
        raise InputError(
            f"--format {what} needs the extra `vtk`. In hpc-train's source folder, run "
            "`pip install '.[vtk]'`."
        ) from None


def find_sources(
    importer: ModuleType, known: _Format, source: Path, settings: Settings
) -> list[tuple[str, Source]]:
    """Each source, with the split folder that its shots go to."""
    find = known.find
    if not source.exists():
        raise InputError(f"The source {source} does not exist.")
    with reading(source):
        splits = split_folders(source) if source.is_dir() else {}
        if not splits and (source / "data").is_dir():  # As The Well's downloader leaves them.
            splits = split_folders(source / "data")
        places = {SPLIT_FOLDERS[split][0]: path for split, path in splits.items()} or {"": source}
        found = [
            (split, item)
            for split, place in places.items()
            for item in (find(place, importer.SUFFIXES) if find else importer.find(place, settings))
        ]
        if splits and any(p.suffix.lower() in importer.SUFFIXES for p in source.iterdir()):
            say(f"Warning: the files in {source} that are in no split folder are left out.")
    if not found:
        raise InputError(
            f"{source} holds no {', '.join(importer.SUFFIXES)} files. Check the path and --format."
        )
    return found
