"""Whether a compressed file of many samples is read in linear time.

    python jobs/benchmarks/compressed.py SCRATCH_FOLDER

It exits with 1 if ten times the samples take more than 15 times as long. The sets take 0.5 GB.
"""

import argparse
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import xarray as xr

from hpc_train.datasets.detect_layout import survey
from hpc_train.datasets.shots import Shots
from hpc_train.runs.options import parse_options

COUNTS, SIDE, MOST_RATIO = (100, 1000), 128, 15
ORDERS = {"first": ("sample", "y", "x"), "last": ("y", "x", "sample")}


def write_set(folder: Path, count: int, order: tuple[str, ...]) -> None:
    """Potential flows around discs, in the chunks that the NetCDF library chooses."""
    line = np.linspace(-2, 2, SIDE, dtype=np.float32)
    draws = np.random.default_rng(0).random((3, count, 1, 1), np.float32)
    offset = line - (draws[0] - 0.5) + 1j * (line[:, None] - (draws[1] - 0.5))
    radius = 0.3 + 0.3 * draws[2]
    distance = np.abs(offset) - radius
    flow = np.where(distance > 0, 1 - (radius / offset) ** 2, 0)
    fields = {"SDF": distance, "u": flow.real, "v": -flow.imag}
    data = xr.Dataset({name: (ORDERS["first"], values) for name, values in fields.items()})
    folder.mkdir(parents=True, exist_ok=True)
    encoding = {name: {"zlib": True, "complevel": 1} for name in fields}
    data.transpose(*order).to_netcdf(folder / "all.nc", encoding=encoding)


def command_seconds(*arguments: object) -> float:
    words = [sys.executable, "-m", "hpc_train", *map(str, arguments)]
    began = time.perf_counter()
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def shuffled_seconds(folder: Path) -> float:
    """One pass as streaming makes it. Listing the shots counts, since it unpacks the first."""
    began = time.perf_counter()
    found = survey(parse_options({"data_dir": folder}))
    data = Shots(found.all_shots, found.layout)
    for index in random.Random(0).sample(range(len(data)), len(data)):
        data[index]
    data.reader.close()
    return time.perf_counter() - began


def measure(folder: Path) -> dict[str, float]:
    packed = folder.with_name("packed")
    shutil.rmtree(packed, ignore_errors=True)
    return {
        "check": command_seconds("check", folder),
        "pack": command_seconds("pack", folder, packed),
        "a shuffled pass": shuffled_seconds(folder),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Time compressed files of many samples.")
    parser.add_argument("scratch", type=Path)
    scratch, ratios = parser.parse_args().scratch, []
    for place, order in ORDERS.items():
        folders = [scratch / f"{place}{count}" for count in COUNTS]
        for folder, count in zip(folders, COUNTS, strict=True):
            write_set(folder, count, order)
        few, many = map(measure, folders)
        for name in few:
            ratios.append(many[name] / few[name])
            print(
                f"Sample axis {place}, {name}: {few[name]:.2f} s for {COUNTS[0]}, "
                f"{many[name]:.2f} s for {COUNTS[1]}; {ratios[-1]:.1f} times",
                flush=True,
            )
    if max(ratios) > MOST_RATIO:
        sys.exit(f"Ten times the samples took more than {MOST_RATIO} times as long.")


if __name__ == "__main__":
    main()
