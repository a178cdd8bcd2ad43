"""`study.json`: what a study's members are, and the options that each trains with."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from hpc_train.runfiles.ensemble import Ensemble
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.stored import read_record, to_stored, write_record
from hpc_train.util.errors import InputError

Kind = Literal["cv", "repeat", "ensemble", "search"]
# Hands a local member the options of its own command, since another command may use other devices.
OPTIONS_VARIABLE = "HPC_TRAIN_STUDY_OPTIONS"
MOST_MEMBERS = 1000  # Slurm's arrays end there by default.
_PREFIXES = {"cv": "fold", "repeat": "trial", "ensemble": "member", "search": "trial"}


@dataclass(frozen=True)
class Study:
    root: Path
    kind: Kind
    size: int  # The number of members.
    options: dict[str, Any]  # The training options that the user has set, for all members.
    ranks: int = 1  # Per member.
    retries: int = 2
    models: list[str] = field(default_factory=list)  # Each member's network, where they differ.
    new_splits: bool = False
    space: dict[str, dict[str, Any]] = field(default_factory=dict)  # What a search varies.
    slurm: dict[str, Any] | None = None  # The job file's `slurm` section.
    data: str = ""  # A digest, so that all members train on one set.

    @classmethod
    def read(cls, root: Path) -> "Study":
        if not is_study(root):
            raise InputError(f"{root} holds no study. Name a folder that study_dir pointed to.")
        study = read_record(cls, RunPaths(root).study, "study", root=root)
        study.options.pop("trust_code", None)  # A folder cannot grant trust to itself.
        return study

    def write(self) -> None:
        content = to_stored(self)
        del content["root"]
        write_record(RunPaths(self.root).study, content)

    @property
    def prefix(self) -> str:
        return _PREFIXES[self.kind]

    def ensemble(self) -> Ensemble:
        """Refuses another kind of study, and an ensemble that is not calibrated yet."""
        if self.kind != "ensemble":
            raise InputError(f"{self.root} holds a {self.kind} study. Name one of its members.")
        return Ensemble.read(self.root)

    def own_options(self, number: int) -> dict[str, Any]:
        """The options in which members differ, apart from the values that a search draws."""
        first = int(self.options.get("seed", 0))
        # Folds and a search's trials share one seed, so that only the fold or the values differ.
        if self.kind == "cv":
            return {"seed": first, "folds": self.size, "fold": number}
        if self.kind == "search":
            return {"seed": first}
        own: dict[str, Any] = {"seed": (first + number) % 2**32}
        if self.new_splits:
            own["split_seed"] = self.options.get("split_seed", first) + number
        return own | ({"model_name": self.models[number]} if self.models else {})


def is_study(folder: Path) -> bool:
    return RunPaths(folder).study.is_file()
