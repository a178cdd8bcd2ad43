"""`campaign.json`: a campaign's ranges and settings, and the cases and errors of its rounds."""

import glob
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from hpc_train.runfiles.stored import read_record, to_stored, write_record
from hpc_train.util.errors import InputError

FILE_NAME = "campaign.json"
Values = dict[str, int | float]  # A case's parameters, by name.


@dataclass
class CaseEntry:
    name: str  # Of its folder in `cases`. Its file in `data` is `shot_NAME`.
    split: Literal["train", "validation", "test"]
    values: Values  # An existing case has only those that its shot states.
    state: Literal["chosen", "solved", "failed"] = "chosen"
    reason: str = ""  # Why it failed.
    seconds: float = 0.0  # The solver's.
    error: float | None = None  # The latest run's `rel_error` on it.


@dataclass
class Round:
    """Its cases are chosen, then solved and collected into the data set, then trained on."""

    number: int
    cases: list[CaseEntry]
    state: Literal["chosen", "collected", "trained"] = "chosen"
    run: str = ""  # The run's folder. It is the last round's, if this one added no data.
    solver_runs: int = 0  # In this round and all before it, with those that failed.
    # Means over the validation cases, such as `rel_error` and `Cd_error`, and `worst_rel_error`.
    errors: dict[str, float] = field(default_factory=dict)


@dataclass
class Campaign:
    root: Path
    ranges: dict[str, dict[str, Any]]  # By parameter: `choices`, or `low`, `high`, `log`, `step`.
    settings: dict[str, Any]  # Such as `max_cases` and `strategy`, with their defaults filled in.
    solver: dict[str, Any]  # The job file's `solver` section.
    options: dict[str, Any]  # The training options that the user has set, for all rounds.
    ranks: int = 1
    slurm: dict[str, Any] | None = None  # The job file's `slurm` section.
    folder: str = ""  # Where `root` was when the unsolved cases were prepared.
    inputs: list[str] | None = None  # The parameters that the model reads, once they are known.
    existing: list[CaseEntry] = field(default_factory=list)  # The cases that it started from.
    rounds: list[Round] = field(default_factory=list)
    finished: str = ""  # Why it has ended, as in "reached max_cases".
    halted: str = ""  # Why it cannot go on until the user has mended the solver.

    @classmethod
    def read(cls, root: Path) -> "Campaign":
        if not is_campaign(root):
            raise InputError(f"{root} holds no campaign. Name a folder that study_dir pointed to.")
        campaign = read_record(cls, root / FILE_NAME, "campaign", root=root)
        campaign.options.pop("trust_code", None)  # A folder cannot grant trust to itself.
        runs = [own.run for own in campaign.rounds if own.run]
        for name in (*runs, *(case.name for case in campaign.cases())):
            if name in ("", "..") or Path(name).name != name:
                raise InputError(f"{root / FILE_NAME} names '{name}', which is no folder's name.")
        return campaign

    def write(self) -> None:
        content = to_stored(self)
        del content["root"]
        write_record(self.root / FILE_NAME, content)

    @property
    def data_dir(self) -> Path:
        return self.root / "data"

    @property
    def cases_dir(self) -> Path:
        return self.root / "cases"

    @property
    def seed(self) -> int:
        return int(self.options.get("seed", 0))

    def shot(self, case: CaseEntry) -> Path | None:
        """A solved case's file in the data set."""
        return next(self.data_dir.glob(f"*/shot_{glob.escape(case.name)}.*"), None)

    @property
    def open_round(self) -> Round | None:
        """The round whose cases are chosen, and whose training has not finished."""
        return self.rounds[-1] if self.rounds and self.rounds[-1].state != "trained" else None

    def trained_rounds(self) -> list[Round]:
        return [own for own in self.rounds if own.state == "trained" and own.run]

    def cases(self) -> list[CaseEntry]:
        """Those that the campaign has chosen. Each counts towards `max_cases`."""
        return [case for own in self.rounds for case in own.cases]

    def solved(self, split: str, last_round: int | None = None) -> list[CaseEntry]:
        """The cases in a split of the data set, with the existing ones, up to `last_round`."""
        rounds = self.rounds if last_round is None else self.rounds[: last_round + 1]
        cases = [*self.existing, *(case for own in rounds for case in own.cases)]
        return [case for case in cases if case.state == "solved" and case.split == split]

    def latest_run(self) -> Path:
        """The run of the last round that has finished."""
        if not (trained := self.trained_rounds()):
            raise InputError(
                f"The campaign in {self.root} has not finished its first round, so it has no "
                "model yet. Wait for that, or repeat the campaign's command."
            )
        return self.root / trained[-1].run


def is_campaign(folder: Path) -> bool:
    return (folder / FILE_NAME).is_file()
