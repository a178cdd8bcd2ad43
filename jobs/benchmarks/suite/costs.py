"""The rows for start-up, memory and streaming: real runs of the command, without peers."""

import statistics
import sys
import time
from collections.abc import Iterator, Sequence

from hpc_train import load_results
from jobs.benchmarks.suite import sets
from jobs.benchmarks.suite.record import Record, Values
from jobs.benchmarks.suite.setting import PROGRAM, Job, Setting

_FEW_FLOWS = {"train": 8, "validation": 4}
_IDLE = """
import sys, hpc_train.cli.main, hpc_train.runs.factory
print(hpc_train.MeasureMemory(sys.argv[1]).reserved())
"""


def startup(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    def help_seconds() -> float:
        folder, began = setting.folder("help"), time.monotonic()
        Job([*PROGRAM, "--help"], folder).finish()
        return time.monotonic() - began

    for seed in repeats:
        run = _trained(setting, "startup", seed=seed, max_steps=1)[1]
        yield {"help": statistics.median(help_seconds() for _ in range(3)), "launch": run["launch"]}


def memory(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    small, large = (sets.zoomed(setting, n, _FEW_FLOWS) for n in (1, setting.zoom))
    sides = {
        "small": (small, "AMR_Net"),
        "large": (large, "AMR_Net"),
        "whole": (large, "Pix2PixHD"),
    }
    # Without workers, the measured process also does the reading.
    options = {"ranks": 1, "batch_size": 4, "loading": "stream", "workers": 0, "max_steps": 4}
    for seed in repeats:
        folder = setting.folder("idle")
        Job([sys.executable, "-c", _IDLE, setting.device], folder).finish()
        values = {"idle": float((folder / "output.txt").read_text().split()[-1])}
        for side, (data, model) in sides.items():
            run = _trained(setting, side, data_dir=data, model_name=model, seed=seed, **options)[1]
            values |= {f"{side}_{name}": run[name] for name in ("peak", "step")}
            values[f"{side}_rise"] = run["peak"] - values["idle"]
        yield values


def streaming(setting: Setting, record: Record, repeats: Sequence[int]) -> Iterator[Values]:
    tenfold = sets.multiplied(setting, 10)
    for seed in repeats:
        streamed = {"loading": "stream", "seed": seed}
        job, usual = _trained(setting, "streamed", n_epochs=2, **streamed)
        steps = len(job.marks()) // 2
        larger = _trained(setting, "tenfold", data_dir=tenfold, max_steps=steps, **streamed)[1]
        alone = _trained(setting, "streamed_alone", n_epochs=2, ranks=1, **streamed)[0]
        values = dict(zip(("first_wait", "wait"), _waits(job), strict=True))
        values["wait_alone"] = _waits(alone)[1]
        for side, run in (("usual", usual), ("tenfold", larger)):
            values |= {f"{side}_{name}": value for name, value in run.items()}
        yield values


def _waits(job: Job) -> tuple[float, float]:
    """The first epoch's in seconds, and the second's as a share of its steps."""
    marks, waits = job.marks(), load_results(job.folder / "run")["seconds_data_wait_train"]
    steps = len(marks) // 2
    first, second = waits.max("rank").values.tolist()
    # The span from the epoch's first mark lacks one step.
    return first, second / ((marks[-1] - marks[steps]) * steps / (steps - 1))


def _trained(setting: Setting, name: str, **options: object) -> tuple[Job, dict[str, float]]:
    began = time.monotonic()
    job = setting.train(name, **options)
    job.finish()
    marks = job.marks()
    values = {
        "launch": marks[0] - began,
        "peak": float(load_results(job.folder / "run")["memory_reserved"].max()),
    }
    return job, values | {"step": job.step()}
