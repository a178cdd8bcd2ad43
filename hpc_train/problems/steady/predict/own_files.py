"""Knowing the files that `predict` wrote, so that a folder's answers are not read as its input."""

from contextlib import suppress
from pathlib import Path

import h5py

SOFTWARE = "hpc-train predict"
_PNG_HEAD = 1024  # Bytes. The text chunks come before the pixels.


def is_answer(path: Path) -> bool:
    """False for a file that cannot be read, which its reader then names."""
    with suppress(OSError):
        if path.suffix.lower() == ".png":
            with path.open("rb") as picture:
                return f"tEXtSoftware\0{SOFTWARE}".encode() in picture.read(_PNG_HEAD)
        if path.suffix.lower() in (".nc", ".h5"):
            with h5py.File(path, "r") as file:
                return "outside_training" in file and "frame" in file.attrs
    return False
