"""Running hpc-train from a benchmark script, with its output on stderr."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path


def run(*arguments: object) -> None:
    words = [sys.executable, "-m", "hpc_train", *map(str, arguments)]
    subprocess.run(words, check=True, stdout=sys.stderr)


def train(data: Path, folder: Path, seconds: float, flags: Sequence[str]) -> None:
    place = ("--data_dir", data, "--run_dir", folder)
    run("train", *place, "--ranks", 2, "--time_budget", seconds, *flags)
