"""The user's two commands or the built-in solver, and all that can be done with a case."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from hpc_train.design.solving import builtin, commands
from hpc_train.design.solving.case import Case
from hpc_train.design.solving.data_set import UnfitCase, add_shot
from hpc_train.design.solving.inputs import geometry_differs
from hpc_train.design.solving.process import ShouldStop
from hpc_train.design.solving.reading import CaseReader
from hpc_train.design.solving.settings import SolverSettings, as_job_file_names
from hpc_train.design.solving.steps import never, prepare_all, solve_all, start_anew
from hpc_train.distributed.console import say
from hpc_train.runfiles.solver_case import State
from hpc_train.util.errors import InputError, RunError, describe


class Solver:
    """Each method may be repeated, also after a kill and by another process."""

    def __init__(self, settings: SolverSettings) -> None:
        self.settings = settings
        self.run_command = settings.run or builtin.command(settings.grid)
        self._reader = CaseReader(settings)
        self._said: set[str] = set()  # The kinds of warning that have been printed.

    def check(self, names: Collection[str], *, programs: bool = True) -> None:
        """Refuse what would fail every case with these parameters, before any is started.

        `programs` is False where the commands will run in another environment than this one.
        """
        settings = self.settings
        if settings.is_builtin:
            builtin.check(names, settings.grid)
        self._reader.check(names)
        for step, words in (("prepare", settings.prepare), ("run", settings.run)):
            if words:
                commands.refuse_placeholders(step, words, names)
            if words and programs:
                follows = step == "run" and settings.prepare is not None
                commands.require_program(step, words, settings.job_dir, follows_prepare=follows)

    def prepare(self, case: Case, should_stop: ShouldStop = never) -> State:
        prepare_all(self, [case], 1, should_stop)
        return case.state

    def solve(self, case: Case, should_stop: ShouldStop = never) -> State:
        solve_all(self, [case], 1, should_stop)
        return case.state

    def retry(self, case: Case) -> State:
        """Give a failed case another chance. Results that it has are first read again."""
        if case.state == "failed" and case.record.has_run:
            self.judge(case)
        if case.state == "failed":
            start_anew(case)
        return case.state

    def candidate(self, case: Case) -> Path | None:
        """A shot with the geometry and the parameters of a prepared case, if it shows them."""
        if (state := case.state) == "solved":
            return case.shot
        path = case.notes / "candidate.h5"
        if state == "prepared" and not path.exists():
            self._reader.write_geometry(case, path)
        return path if path.exists() else None

    def find_inputs(
        self,
        points: Sequence[Mapping[str, float]],
        folder: Path,
        parallel: int = 1,
        should_stop: ShouldStop = never,
    ) -> list[str] | None:
        """The parameters that vary among `points`, and that the geometry does not show.

        Each is changed alone in a case that is prepared in `folder`. A stop gives None.
        """
        if (stated := self._reader.stated_inputs) is not None:
            return stated
        names = [name for name in points[0] if len({own[name] for own in points}) > 1]
        if self.settings.is_builtin:
            return [name for name in names if name == builtin.REYNOLDS]
        for number, first in enumerate(points[:3] if self.settings.prepare else ()):
            base = Case.create(folder / f"{number}", first)
            if self.prepare(base, should_stop) == "failed":
                continue
            probes = {}
            for index, name in enumerate(names):
                _, value = max((abs(own[name] - first[name]), own[name]) for own in points)
                probes[name] = Case.create(folder / f"{number}_{index}", {**first, name: value})
            prepare_all(self, probes.values(), parallel, should_stop)
            if should_stop():
                return None
            if not (shot := self.candidate(base)):
                break
            others = {name: self.candidate(case) for name, case in probes.items()}
            shown = [n for n, own in others.items() if own and geometry_differs(shot, own, first)]
            names = [name for name in names if name not in shown]
            if all(others.values()):  # Otherwise those that failed are tried from the next point.
                break
        shutil.rmtree(folder, ignore_errors=True)
        return names

    def store(
        self, case: Case, data_dir: Path, split: str, inputs: Sequence[str] | None = None
    ) -> Path | None:
        """Put a solved case into a data set, or record it as failed if it does not fit there.

        `inputs` are the parameters that a new set names as inputs; by default, all.
        """
        stated = self._reader.stated_inputs
        chosen = next(own for own in (stated, inputs, list(case.values)) if own is not None)
        try:
            return add_shot(case, data_dir, split, list(chosen), self._say)
        except UnfitCase as error:
            case.fail(str(error))
            return None

    def judge(self, case: Case) -> None:
        """Read what the solver wrote, and record the case as solved or failed."""
        try:
            found = self._reader.write_results(case)
        except (RunError, MemoryError):  # The machine is at fault, and not the case.
            raise
        except InputError as error:
            reason = str(error).replace(f"{case.folder}/", "")
            if (own := reason.removeprefix(f"{case.folder}: ")) != reason:
                reason = (
                    own[:1].upper() + own[1:] if own.startswith(("it", "the ", "both")) else own
                )
            case.fail(as_job_file_names(reason))
        except Exception as error:  # One odd file must not end every later start too.
            case.fail(f"Its results cannot be read. {describe(error)}")
        else:
            case.update(state="solved", reason="", **found)

    def prepare_builtin(self, case: Case) -> str:
        """Returns why it cannot be done, if so. A user's solver without `prepare` needs nothing."""
        return builtin.prepare(case.folder, self.settings.grid) if self.settings.is_builtin else ""

    def _say(self, kind: str, text: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            say(as_job_file_names(text))
