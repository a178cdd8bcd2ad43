"""Converting data sets from other layouts, all or nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from hpc_train.datasets.find_files import SPLIT_FOLDERS, split_folders
from hpc_train.datasets.writer import new_set
from hpc_train.distributed.console import progress, say
from hpc_train.importers.set_writer import SetWriter
from hpc_train.importers.settings import Settings, parse_settings
from hpc_train.importers.sources import Source, files, pairs, reading
from hpc_train.util.errors import InputError, suggest


@dataclass(frozen=True)
class _Format:
    """`module` has the format's `CREDIT` and `SUFFIXES`, and `read`, which yields its shots."""

    module: str
    options: tuple[str, ...] = ()
    find: Callable[[Path, tuple[str, ...]], list[Source]] | None = files  # None: the module's own.


FORMATS = {
    "deep-flow-prediction": _Format("deep_flow_prediction"),
    "deepcfd": _Format("deepcfd", (), pairs),
    "flowbench": _Format("flowbench", ("fluid_side",), pairs),
    "npz": _Format("npz", ("axes", "inputs", "rename", "time", "fluid_side")),
    "pdebench": _Format("pdebench", ("time",)),
    "the-well": _Format("the_well", ("time",)),
    "vtk": _Format(
        "meshes", ("grid", "bounds", "walls", "parameters", "rename", "time", "fluid_side"), None
    ),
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
    format_name = format_name.lower().replace("_", "-")
    importer = _importer(format_name, options)
    settings = parse_settings(options)
    with new_set(destination) as staging, progress("Importing") as show:
        found = _find(importer, FORMATS[format_name], source, settings)
        writer = SetWriter(staging, [] if notes is None else notes)
        for done, (split, item) in enumerate(found):
            with reading(item.path):
                for sample in importer.read(item, settings):
                    writer.add(split, item, sample)
                    show((done + sample.fraction) / len(found), item.name)
        if not writer.count:
            raise InputError(f"{source} holds no samples.")
        writer.finish(importer.CREDIT or source.resolve().name)
    return writer.count


def _importer(name: str, options: dict[str, str]) -> ModuleType:
    if name not in FORMATS:
        raise InputError(
            f"Unknown format '{name}'; the formats are {', '.join(FORMATS)}."
            + suggest(name, FORMATS)
        )
    for option in options:
        if option not in FORMATS[name].options:
            takers = [other for other, known in FORMATS.items() if option in known.options]
            raise InputError(
                f"--{option} does not apply to {name}, only to {', '.join(takers)}. Leave it out."
            )
    try:
        return import_module(f"{__name__}.{FORMATS[name].module}")
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("pyvista", "vtkmodules"):
            raise
        raise InputError(
            "--format vtk needs the extra `vtk`. In hpc-train's source folder, run "
            "`pip install '.[vtk]'`."
        ) from None


def _find(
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
