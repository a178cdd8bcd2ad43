"""Splitting a rank's time into named phases, cheaply enough for every step."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


class PhaseClock:
    """Books each moment to one phase, so phases never overlap.

    On CUDA the marks are events in the stream, read once they have passed: no step waits for them.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.tracing = False  # Whether phases are also named ranges, for a profiler.
        self._range: tuple[Any, int | None] | None = None
        self._marks: deque[tuple[str | None, Any]] = deque()
        self._seconds: defaultdict[str, float] = defaultdict(float)

    def switch(self, phase: str | None) -> None:
        """End the current phase and begin `phase`. Time under None is not booked."""
        if self.tracing or self._range:
            self._name_range(phase if self.tracing else None)
        if self.device.type == "cuda":
            event = torch.cuda.Event(enable_timing=True)
            event.record(torch.cuda.current_stream(self.device))
            self._marks.append((phase, event))
        else:
            self._marks.append((phase, time.perf_counter()))
        self._book()

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self.switch(name)
        try:
            yield
        finally:
            self.switch(None)

    def totals(self) -> dict[str, float]:
        """Seconds per phase since the last `reset`."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
            self._book()
        return dict(self._seconds)

    def reset(self, seconds: dict[str, float] | None = None) -> None:
        self._marks.clear()
        self._seconds = defaultdict(float, seconds or {})

    def _name_range(self, phase: str | None) -> None:
        if self._range:
            recorded, nvtx = self._range
            recorded.__exit__(None, None, None)
            if nvtx is not None:
                torch.cuda.nvtx.range_end(nvtx)
        self._range = None
        if phase is not None:
            # Unlike pushed ranges, these may end on the thread that runs the backward pass.
            nvtx = torch.cuda.nvtx.range_start(phase) if self.device.type == "cuda" else None
            self._range = torch.profiler.record_function(phase).__enter__(), nvtx

    def _book(self) -> None:
        on_cuda = self.device.type == "cuda"
        while len(self._marks) > 1 and (not on_cuda or self._marks[1][1].query()):
            (phase, start), (_, end) = self._marks.popleft(), self._marks[0]
            if phase is not None:
                self._seconds[phase] += start.elapsed_time(end) / 1000 if on_cuda else end - start
