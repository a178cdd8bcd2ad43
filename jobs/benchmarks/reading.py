"""How fast shots are read, and how a large set starts and streams.

    python jobs/benchmarks/reading.py SCRATCH_FOLDER

The sets are copies of 64 generated flows; the largest takes 2.4 GB, and its packed form as much.
"""

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import psutil

from hpc_train.datasets.detect_layout import survey
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.writer import write_plain
from hpc_train.runs.options import parse_options

PROGRAM = [sys.executable, "-m", "hpc_train"]


def call(*arguments: object) -> None:
    subprocess.run([*PROGRAM, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def multiplied(source: Path, folder: Path, shots: int) -> Path:
    for split, count in (("train", shots * 8 // 10), ("val", shots // 10), ("test", shots // 10)):
        originals = sorted((source / split).glob("*.h5"))
        (folder / split).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            shutil.copy(originals[number % len(originals)], folder / split / f"shot{number:06}.h5")
    return folder


def as_plain(source: Path, folder: Path) -> Path:
    found = survey(parse_options({"data_dir": source}))
    folder.mkdir(exist_ok=True)
    reader = Reader(found.layout)
    for number, shot in enumerate(found.all_shots):
        sample = reader.read(shot)
        fields = dict(zip(("SDF", "u", "v"), [*sample["given"], *sample["targets2"]], strict=True))
        steps = np.linspace(-2, 2, 128)
        write_plain(folder / f"shot{number}.h5", fields, {"y": steps, "x": steps}, {})
    return folder


def milliseconds_a_shot(folder: Path) -> float:
    found = survey(parse_options({"data_dir": folder}))
    shots, times = random.Random(0).sample(found.all_shots, 600), []
    with closing(Reader(found.layout)) as reader:
        for _ in range(3):
            began = time.perf_counter()
            for shot in shots:
                reader.read(shot)
            times.append((time.perf_counter() - began) / len(shots))
    return 1000 * statistics.median(times)


def start_and_memory(folder: Path, run: Path, ranks: int, steps: int) -> tuple[float, float]:
    """Seconds to the tenth update, and the peak GB of all the job's processes together."""
    shutil.rmtree(run, ignore_errors=True)
    options = {"data_dir": folder, "run_dir": run, "ranks": ranks, "max_steps": steps}
    words = [str(word) for name, value in options.items() for word in (f"--{name}", value)]
    words += ["--loading", "stream", "--checkpoint_every_steps", "10"]
    began, started, peak = time.monotonic(), 0.0, 0
    job = psutil.Popen([*PROGRAM, "train", *words], stdout=subprocess.DEVNULL)
    while job.poll() is None:
        with suppress(psutil.Error, FileNotFoundError):
            if started:
                members = [job, *job.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in members))
            elif json.loads((run / "status.json").read_text())["step"]:
                started = time.monotonic() - began
        time.sleep(1 if started else 0.1)
    if job.returncode:
        sys.exit(f"Training on {folder} failed.")
    return started, peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure reading, start-up and streaming.")
    parser.add_argument("scratch", type=Path)
    scratch = parser.parse_args().scratch
    flows = scratch / "flows"
    call("generate", flows, "--train", 48, "--val", 8, "--test", 8, "--reynolds", 12)
    usual, large = (multiplied(flows, scratch / str(count), count) for count in (640, 6400))
    if not (packed := scratch / "packed").exists():
        call("pack", large, packed)
    sets = {"patched": large, "plain": as_plain(usual, scratch / "plain"), "packed": packed}
    for name, folder in sets.items():
        print(f"Reading a {name} shot: {milliseconds_a_shot(folder):.2f} ms", flush=True)
    for folder, ranks in ((usual, 1), (large, 1), (large, 2)):
        seconds, memory = start_and_memory(folder, scratch / "run", ranks, steps=60)
        print(
            f"{folder.name}, ranks {ranks}: ten updates after {seconds:.1f} s; "
            f"streaming in {memory:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    main()
