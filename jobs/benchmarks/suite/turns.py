"""Timing calls in turns, so that all meet the same machine."""

import os
import statistics
import time
from collections.abc import Callable, Mapping

import torch


def keep_to_one_core() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def in_turns(
    sides: Mapping[str, Callable[[], object]], turns: int, calls: Mapping[str, int] | None = None
) -> dict[str, float]:
    """The median seconds of a call. A side makes its `calls` in a turn, by default one."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(turns):
        for name, work in sides.items():
            for _ in range((calls or {}).get(name, 1)):
                began = time.perf_counter()
                work()
                if torch.cuda.is_initialized():
                    torch.cuda.synchronize()
                times[name].append(time.perf_counter() - began)
    return {name: statistics.median(own) for name, own in times.items()}
