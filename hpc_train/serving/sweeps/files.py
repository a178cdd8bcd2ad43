"""A sweep of fields: each condition is an ordinary `predict`, into a file of its own."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hpc_train.distributed.console import say
from hpc_train.problems.predictor import PredictJob, Predictor
from hpc_train.serving.sweeps.failures import Failures
from hpc_train.serving.sweeps.plan import Point
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.netcdf import Attribute

MAX_FILES = 1000


class FilesJob:
    def __init__(self, predictor: Predictor, points: Sequence[Point], failures: Failures) -> None:
        out = points[0].request.out
        if out == Path("foam"):
            raise InputError("--out foam writes one flow into a case, so it takes no sweep.")
        if len(points) > MAX_FILES:
            raise InputError(
                f"--out {out} would be written for {len(points):,} conditions, and the limit is "
                f"{MAX_FILES:,}. Take larger steps, or write a .csv table."
            )
        self._jobs: dict[str, tuple[Point, PredictJob]] = {}
        self._failures = failures
        for point in points:
            parts = (
                f"{name}={value!r}".removesuffix(".0") for name, value in point.columns.items()
            )
            ending = re.sub(r"[^\w.=+-]", "_", "_".join(parts))
            path = out.parent / f"{out.stem}_{ending}{out.suffix}"
            try:
                self._jobs[ending] = point, predictor.plan_predict(replace(point.request, out=path))
            except InputError as error:
                failures.add(point, str(error).replace(str(path), str(out)))
        if not self._jobs:
            raise failures.refusal()
        self.sources = [path for _, job in self._jobs.values() for path in job.sources]
        self.outputs = [path for _, job in self._jobs.values() for path in job.outputs]

    def run(self, attributes: Mapping[str, Attribute]) -> list[str]:
        self.outputs, done = [], 0
        for point, job in self._jobs.values():
            say(f"At {point.text}:")
            try:
                for fault in job.run(attributes):
                    self._failures.add(point, fault)
            except (InputError, RunError) as error:
                self._failures.add(point, str(error))
                continue
            self.outputs += job.outputs
            done += 1
        if not done:
            raise self._failures.refusal()
        return self._failures.faults(done)
