"""Converting data sets from other layouts, all or nothing."""

import os
import secrets
import shutil
from pathlib import Path

from hpc_train.atomic import make_folder
from hpc_train.config.jobfile import write_yaml
from hpc_train.console import progress
from hpc_train.data.catalog import MANIFEST, SPLIT_FOLDERS, split_folders
from hpc_train.data.importers import deep_flow_prediction
from hpc_train.errors import InputError, suggest

FORMATS = {"deep-flow-prediction": deep_flow_prediction}


def import_data(source: Path, destination: Path, format_name: str) -> int:
    """Convert the files in `source`, keeping its split folders. Returns the number of shots."""
    importer = FORMATS.get(format_name.lower().replace("_", "-"))
    if importer is None:
        raise InputError(
            f"Unknown format '{format_name}'; the formats are {', '.join(FORMATS)}."
            + suggest(format_name, FORMATS)
        )
    if not source.is_dir():
        raise InputError(f"The source {source} is not a folder.")
    destination = destination.resolve()
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InputError(f"{destination} exists already. Import into a new or an empty folder.")
    folders = {SPLIT_FOLDERS[split][0]: path for split, path in split_folders(source).items()}
    files = [
        (name, path)
        for name, folder in (folders or {"": source}).items()
        for path in sorted(folder.iterdir())
        if path.suffix.lower() == importer.SUFFIX and not path.name.startswith(".")
    ]
    if not files:
        raise InputError(f"{source} holds no {importer.SUFFIX} files.")
    staging = destination.with_name(f".{destination.name}.{secrets.token_hex(4)}.import")
    try:
        with progress("Importing") as show:
            for done, (name, path) in enumerate(files):
                make_folder(staging / name)
                importer.convert(path, staging / name / f"shot_{path.stem}.h5")
                show(done / len(files), path.name)
        write_yaml(staging / MANIFEST, importer.MANIFEST)
        os.replace(staging, destination)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return len(files)
