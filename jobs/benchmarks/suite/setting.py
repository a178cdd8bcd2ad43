"""What all rows share, and starting their processes alike."""

import json
import math
import os
import shutil
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import psutil

from hpc_train.util.errors import RunError
from jobs.benchmarks.suite.record import Record, Values, budgets

ROOT = Path(__file__).parents[3]
PROGRAM = [sys.executable, "-m", "hpc_train"]


class Job:
    """A command and all that it starts, with one thread a process and its output in `folder`."""

    def __init__(self, command: Sequence[object], folder: Path, **own: str) -> None:
        self.folder, self._log = folder, folder / "output.txt"
        self._family: list[psutil.Process] = []
        variables = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
        with self._log.open("a") as log:
            self._process = psutil.Popen(
                [str(word) for word in command],
                cwd=ROOT,
                env=os.environ | variables | own,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._find_family()
        self._signal(signal.SIGKILL)
        self._process.wait()

    def pause(self) -> None:
        if not self._family:
            self._find_family()
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def has_ended(self) -> bool:
        if self._process.poll():
            ending = "\n".join(self._log.read_text(errors="replace").splitlines()[-20:])
            raise RunError(f"A benchmark job failed. The end of {self._log}:\n{ending}")
        return self._process.returncode is not None

    def finish(self) -> None:
        with self:
            self.resume()
            self._process.wait()
            self.has_ended()

    def result(self) -> Any:
        self.finish()
        return json.loads((self.folder / "result.json").read_text())

    def marks(self) -> list[float]:
        """The moment at which each update so far ended."""
        path = self.folder / "marks.txt"
        return [float(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def step(self) -> float:
        """The median seconds of an update, which leaves out the few with an evaluation."""
        gaps = [later - earlier for earlier, later in pairwise(self.marks())]
        return statistics.median(gaps) if gaps else math.nan

    def _find_family(self) -> None:
        with suppress(psutil.NoSuchProcess):
            if self._process.poll() is None:
                self._family = [self._process, *self._process.children(recursive=True)]

    def _signal(self, number: int) -> None:
        for member in self._family:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(number)


@dataclass(frozen=True)
class Setting:
    data: Path
    out: Path
    peers: Path
    device: str
    ranks: int
    long_seconds: float
    short_seconds: float
    sweep_seconds: float
    finalists: int
    zoom: int
    adaptive_steps: int
    airfoils: Path | None
    large: Path | None
    meshes: Path | None
    trajectories: Path | None

    def seconds(self, budget: str) -> float:
        return budgets(self.conditions())[budget]

    def program(self, peer: bool) -> list[object]:
        """`hpc-train`, in the peers' environment or in ours."""
        return [self.peers if peer else sys.executable, *PROGRAM[1:]]

    def conditions(self) -> dict[str, Any]:
        """What the measurements of one table must have in common."""
        names = ("device", "ranks", "long_seconds", "short_seconds", "zoom")
        return {"data": str(self.data), **{name: getattr(self, name) for name in names}}

    def folder(self, name: str) -> Path:
        """An empty one."""
        folder = self.out / "scratch" / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder

    def train(self, name: str, *, peer: bool = False, **options: object) -> Job:
        """A real `hpc-train train`, whose run is `run` in the job's folder."""
        folder = self.folder(name)
        hook = "jobs.benchmarks.suite.marks:MarkSteps"
        options = self._options(folder) | {"hooks": hook} | options
        words = [word for key, value in options.items() for word in (f"--{key}", value)]
        # Our marking hook reads no weights, so it need not make a GPU's steps wait for the host.
        deferring = "1" if self.device == "cuda" else "0"
        return Job([*self.program(peer), "train", *words], folder, HPC_TRAIN_DEFER=deferring)

    def work(
        self, function: str, options: dict[str, object], *, peer: bool = False, **arguments: object
    ) -> Job:
        """Call `module.function` of this package on each rank; see `worker`."""
        folder = self.folder(function)
        order = {"function": function, "options": self._options(folder) | options}
        text = json.dumps(order | {"arguments": arguments}, default=str)
        python = self.peers if peer else sys.executable
        return Job([python, "-m", "jobs.benchmarks.suite.worker", text], folder)

    def _options(self, folder: Path) -> dict[str, object]:
        own = {"data_dir": self.data, "run_dir": folder / "run"}
        return own | {"device": self.device, "ranks": self.ranks}


# Gives the values of each of the repeats that it is asked for, as soon as it has them.
Row = Callable[[Setting, Record, Sequence[int]], Iterator[Values]]
