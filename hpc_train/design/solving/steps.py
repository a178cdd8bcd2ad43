"""Taking cases from one state to the next, several at a time.

Each step is a generator that yields while it waits. One thread thus serves all cases, which suits
HDF5 and VTK.
"""

import math
import signal
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from hpc_train.design.solving.case import Case
from hpc_train.design.solving.commands import environment, resolved
from hpc_train.design.solving.process import Command, Ending, ShouldStop
from hpc_train.importers.prepared import PARAMETERS_FILE, folder_parameters
from hpc_train.runfiles.solver_case import State
from hpc_train.util.errors import InputError
from hpc_train.util.lock import RunLock

if TYPE_CHECKING:
    from hpc_train.design.solving.solver import Solver

OnDone = Callable[[Case], object]
_POLL_SECONDS = 0.02
_HINTS = {126: "cannot start a program", 127: "cannot find a program"}


def never() -> bool:
    return False


def prepare_all(
    solver: "Solver",
    cases: Iterable[Case],
    parallel: int = 1,
    should_stop: ShouldStop = never,
    on_done: OnDone | None = None,
) -> None:
    """Prepare those that are new."""
    _side_by_side(solver, cases, ("new",), parallel, should_stop, on_done)


def solve_all(
    solver: "Solver",
    cases: Iterable[Case],
    parallel: int = 1,
    should_stop: ShouldStop = never,
    on_done: OnDone | None = None,
) -> None:
    """Leave each case solved or failed, unless there is a stop. `on_done` gets each that is."""
    _side_by_side(solver, cases, ("new", "prepared", "solving"), parallel, should_stop, on_done)


def _side_by_side(
    solver: "Solver",
    cases: Iterable[Case],
    unfinished: tuple[State, ...],
    parallel: int,
    should_stop: ShouldStop,
    on_done: OnDone | None,
) -> None:
    # Solvers that have outlived an earlier command come first, since they take up cores.
    waiting = sorted(cases, key=lambda case: case.state != "solving")
    variables = environment(min(parallel, len(waiting)))

    def take_cases() -> Generator[None, None, None]:
        while waiting:
            case = waiting.pop(0)
            if case.state in unfinished:
                yield from _Steps(solver, case, variables, should_stop).take(unfinished)
            if on_done and case.state not in unfinished:
                on_done(case)

    slots = [take_cases() for _ in range(parallel)]
    try:
        while slots := [slot for slot in slots if next(slot, False) is None]:
            time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt as interrupt:
        for slot in slots:
            with suppress(KeyboardInterrupt):
                slot.throw(interrupt)
        raise
    finally:
        for slot in slots:
            slot.close()


class _Steps:
    def __init__(
        self, solver: "Solver", case: Case, variables: dict[str, str], should_stop: ShouldStop
    ) -> None:
        self._solver, self._case, self._variables = solver, case, variables
        self._should_stop, self._timeout = should_stop, solver.settings.timeout
        self._values = case.values

    def take(self, unfinished: tuple[State, ...]) -> Generator[None, None, None]:
        case, lock = self._case, RunLock(self._case.notes / "lock")
        while not _acquired(lock):
            if self._should_stop():
                return
            yield
        try:
            while (state := case.state) in unfinished:
                if self._should_stop() and state != "solving":
                    return
                ending = yield from (self._prepare() if state == "new" else self._run(state))
                if ending.kind == "elsewhere":
                    return
        finally:
            lock.release()

    def _prepare(self) -> Generator[None, None, Ending]:
        case, solver, command = self._case, self._solver, self._command("prepare")
        ending = Ending("exited")
        if not command.has_started:
            case.clear()
            if solver.settings.prepare:
                self._start(command, solver.settings.prepare, "prepare")
            elif reason := solver.prepare_builtin(case):
                case.fail(reason)
                return ending
        if command.has_started:
            ending = yield from command.wait(self._timeout, self._should_stop)
        if ending.kind == "interrupted":
            command.forget()
        elif reason := self._failure("prepare", ending):
            case.update(state="failed", reason=reason, log="log.prepare")
        elif ending.kind == "exited":
            case.note_prepared()
            case.update(state="prepared", log="log.prepare")
        return ending

    def _run(self, state: State) -> Generator[None, None, Ending]:
        case, command = self._case, self._command("run")
        if state == "prepared":
            command.forget()
            case.update(state="solving", log="log.run", runs=case.record.runs + 1)
            self._start(command, self._solver.run_command, "run")
        ending = yield from command.wait(self._timeout, self._should_stop)
        if ending.kind == "interrupted":
            start_anew(case)
        elif reason := self._failure("run", ending):
            case.update(state="failed", reason=reason, seconds=ending.seconds)
        elif ending.kind == "exited":
            case.update(seconds=ending.seconds, has_run=True)
            self._solver.judge(case)
        return ending

    def _command(self, step: str) -> Command:
        return Command(self._case.folder, self._case.notes / step)

    def _start(self, command: Command, words: tuple[str, ...], step: str) -> None:
        folder = self._case.folder
        located = resolved(words, self._solver.settings.job_dir, folder)
        command.start(located, folder / f"log.{step}", self._variables, self._timeout)

    def _failure(self, step: str, ending: Ending) -> str:
        if ending.kind == "late":
            return f"`{step}` was ended at the time limit of {ending.seconds:g} s."
        if ending.status - 128 in list(signal.Signals):
            name = signal.Signals(ending.status - 128).name
            memory = ", as when memory runs out" if name == "SIGKILL" else ""
            return f"`{step}` was ended by {name}{memory}."
        hint = f": it {_HINTS[ending.status]}" if ending.status in _HINTS else ""
        if ending.status:
            return f"`{step}` exited with status {ending.status}{hint}."
        return self._changed_value() if step == "prepare" else ""

    def _changed_value(self) -> str:
        """A template's own parameters.json would give every case the same flow."""
        with suppress(InputError):
            now = folder_parameters(self._case.folder)
            for name, value in self._values.items():
                if not math.isclose(now.get(name, value), value, rel_tol=1e-5):
                    return (
                        f"`prepare` changed {name} in {PARAMETERS_FILE} from {value:g} to "
                        f"{now[name]:g}. If it copies a template, remove that file from there."
                    )
        return ""


def start_anew(case: Case) -> None:
    """Its folder is cleared when it is next prepared. Until then, its logs can be read."""
    Command(case.folder, case.notes / "prepare").forget()
    for path in (case.notes / "candidate.h5", case.shot):
        path.unlink(missing_ok=True)
    case.update(state="new", reason="", has_run=False)


def _acquired(lock: RunLock) -> bool:
    """False while another process works on the case."""
    try:
        lock.acquire(patience=0)
    except InputError as error:
        if str(error).startswith("Cannot write"):
            raise
        return False
    return True
