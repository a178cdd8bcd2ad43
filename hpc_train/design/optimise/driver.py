"""The steps of `optimise`: search, check with the solver, train on, and search again.

Each step ends by writing the record, and can be repeated, so the same command goes on after a kill.
"""

from dataclasses import replace

import numpy as np

from hpc_train.design.optimise.checks import Checks, failure_of, stop_if_asked
from hpc_train.design.optimise.retraining import train_on
from hpc_train.design.optimise.search import LARGEST_STEP
from hpc_train.design.optimise.setup import Design
from hpc_train.design.optimise.verdict import agrees, best_of, check_text
from hpc_train.design.solving import Case
from hpc_train.distributed.console import say
from hpc_train.runfiles.optimisation import Optimisation, Shape
from hpc_train.util.errors import InputError, RunError


def search_alone(design: Design, record: Optimisation) -> None:
    record.shapes.append(design.search(record, record.shapes[0], LARGEST_STEP))


class SolverLoop:
    def __init__(
        self, design: Design, record: Optimisation, checks: Checks, train_steps: int
    ) -> None:
        self._design, self._record, self._root = design, record, checks.root
        self._checks, self._train_steps, self._data_dir = checks, train_steps, checks.root / "data"

    def run(self, max_runs: int) -> None:
        design, record = self._design, self._record
        if not record.shapes[0].solved:
            self._prepare_start()
        while True:
            last = record.shapes[-1]
            if last.stop == "infeasible":
                return
            if last is not record.shapes[0] and not (last.solved or last.failure):
                self._check(last)
            if agrees(last, record) or (len(record.shapes) + 1) * len(design.points) > max_runs:
                return
            self._train()
            origin = record.shapes[best_of(record)]
            record.shapes.append(design.search(record, origin, self._radius()))
            record.write(self._root)

    def _prepare_start(self) -> None:
        """It shows a faulty solver before any time is spent."""
        cases = self._cases(self._record.shapes[0])
        for case in cases:
            self._checks.solver.retry(case)
        self._checks.prepare(cases)
        self._require_start(cases)

    def _require_start(self, cases: list[Case]) -> None:
        if failure := failure_of(cases):
            tail = next(case.log_tail() for case in cases if case.state == "failed")
            raise RunError(
                f"The solver fails on the starting shape. {failure}\n{tail}\nIt gets "
                f"shape{self._design.shape.suffix} and parameters.json. Mend it, and repeat the "
                "command."
            )
        self._require_walls(cases, self._record.shapes[:1])

    def _check(self, shape: Shape) -> None:
        record, checks = self._record, self._checks
        start, cases = record.shapes[0], self._cases(shape)
        for case in cases:
            if "has ignored" in case.record.reason:  # The user has had the chance to mend it.
                checks.solver.retry(case)
        say(f"Checking {shape.name} with the solver.")
        checks.prepare(cases)
        self._require_walls(cases, record.shapes)
        if not start.solved:
            checks.solve(own := self._cases(start))
            self._require_start(own)
            self._judge(start, own)
        checks.solve(cases)
        self._require_walls(cases, record.shapes)
        self._judge(shape, cases)

    def _require_walls(self, cases: list[Case], shapes: list[Shape]) -> None:
        surrogate = self._design.surrogate(shapes[-1].shifts)
        for number, case in enumerate(cases):
            self._checks.require_wall(case, surrogate, number, shapes)

    def _judge(self, shape: Shape, cases: list[Case]) -> None:
        record, goal = self._record, self._design.goal
        self._design.data.link_to(self._data_dir)
        for case in cases:
            if case.state == "solved":
                self._checks.solver.store(case, self._data_dir, "train")
        shape.failure = failure_of(cases)
        if shape is record.shapes[0] and shape.failure:
            raise RunError(f"The starting shape cannot join the data set. {shape.failure}")
        if not shape.failure:
            loads = [case.results() for case in cases]
            if missing := [name for name in goal.loads if any(name not in own for own in loads)]:
                raise InputError(
                    f"The solver gives no {missing[0]} for {cases[0].folder}. State the reference "
                    "values under `solver`, or have it write that number to results.json."
                )
            solved = goal.values_of(loads, shape.measures)
            if shape is record.shapes[0]:
                goal.start = solved
            shape.solved = goal.outcome(loads, shape.measures)
            shape.error = goal.error(goal.values_of(shape.predicted.loads, shape.measures), solved)
        record.write(self._root)
        say(check_text(shape, record))

    def _train(self) -> None:
        """Each solved shape after the start gives a run, which begins from the one before."""
        earlier = run = self._design.first_weights.checkpoint
        for shape in self._record.shapes[1:]:
            if shape.solved:
                earlier, run = run, self._root / "runs" / f"after_{shape.name}"
        if run != earlier:
            stop_if_asked()
            request = self._design.request
            given = {"data_dir": self._data_dir, "max_steps": self._train_steps}
            given |= {"device": request.device, "trust_code": request.trust_code}
            train_on(run, earlier, self._design.data.stored, **given)
            self._design.use_model(str(run.relative_to(self._root)))

    def _radius(self) -> float:
        """After a shape that failed or was no gain, the next lies at most half as far out."""
        radius, record = LARGEST_STEP, self._record
        for count, shape in enumerate(record.shapes[1:], 1):
            before, after = (
                best_of(replace(record, shapes=record.shapes[:n])) for n in (count, count + 1)
            )
            step = float(np.linalg.norm(np.subtract(shape.design, record.shapes[before].design)))
            radius = min(LARGEST_STEP, max(radius, 2 * step)) if after == count else step / 2
        return max(radius, 1e-3)

    def _cases(self, shape: Shape) -> list[Case]:
        return self._checks.cases(shape, self._design.surrogate(shape.shifts))
