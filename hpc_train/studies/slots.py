"""How many members this machine runs at a time, and the threads and GPUs of each."""

import os
import shutil
import subprocess
from dataclasses import dataclass

import psutil

from hpc_train.distributed.launch import usable_cores
from hpc_train.studies.study import Study

_RANK_BYTES = 10**9  # The memory of a rank, without its data.
_MEMORY_SHARE = 0.7


@dataclass(frozen=True)
class Slots:
    environments: list[dict[str, str]]  # One for each member that runs at a time.
    description: str


def make_slots(study: Study, parallel: int | None, threads: int, data_bytes: int) -> Slots:
    """The threads never follow from `parallel`, since their number changes how sums round."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdigit() and int(asked):
        threads = int(asked)
    cores = min(len(usable_cores()), psutil.cpu_count(logical=False) or len(usable_cores()))
    threads = min(threads, len(usable_cores()))
    gpus = _gpus() if study.options.get("device", "auto") in ("auto", "cuda") else []
    if parallel is None:
        room = _MEMORY_SHARE * psutil.virtual_memory().available
        # A set that does not fit is streamed.
        each = _RANK_BYTES + (data_bytes if data_bytes < room / study.ranks else 0)
        most = min(len(gpus) or cores // threads, int(room / each)) // study.ranks
        # A search's draws depend on which trials have ended, so it repeats only with one worker.
        pinned = str(study.options.get("device")).startswith("cuda:")
        parallel = 1 if study.kind == "search" or pinned else max(1, most)
    parallel = min(parallel, study.size)
    environments = [{"OMP_NUM_THREADS": str(threads)} for _ in range(parallel)]
    if gpus:
        for slot, environment in enumerate(environments):
            own = (gpus[(slot * study.ranks + rank) % len(gpus)] for rank in range(study.ranks))
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(dict.fromkeys(own))
    text = f"At a time: {parallel}; ranks each: {study.ranks}; threads per rank: {threads}."
    if not gpus and 2 * parallel * study.ranks * threads <= cores and parallel < study.size:
        text += f" --parallel would use more of the {cores} cores."
    return Slots(environments, text)


def _gpus() -> list[str]:
    """The visible GPUs, found without torch, which would take seconds to import."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in visible.split(",") if name and not name.startswith("-")]
    if not shutil.which("nvidia-smi"):
        return []
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return [str(n) for n in range(sum(x.startswith("GPU ") for x in listed.stdout.splitlines()))]
