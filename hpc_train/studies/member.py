"""A study's member: an ordinary run folder, with `member.json` for what only the study knows."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from hpc_train.runfiles.names import BLOWN_UP
from hpc_train.runfiles.paths import SPLITS, InferencePaths, RunPaths
from hpc_train.runfiles.predictions import Predictions
from hpc_train.runfiles.status import best_weights, read_status
from hpc_train.runfiles.stored import read_record, to_stored, write_record
from hpc_train.studies.space import with_values
from hpc_train.studies.study import Study
from hpc_train.util.errors import InputError
from hpc_train.util.lock import is_held

State = Literal["waiting", "running", "stopped", "finished", "pruned", "failed"]
DONE = ("finished", "pruned")


@dataclass
class Notes:
    """`member.json`. Only the holder of the member's claim, and the run it starts, write it."""

    values: dict[str, Any] | None = None  # The option values that a search has drawn.
    metric: str = "rel_l2"  # The study's score, such as `rel_error_{split}`.
    sign: int = 1  # 1 if lower values of it are better, else -1.
    costs: dict[str, float] = field(default_factory=dict)  # sign * score, by tenth of the budget.
    pruned: bool = False
    failures: int = 0
    cause: str = ""  # The failure after which the member was given up.
    refused: bool = False  # Whether that failure was a refusal of its input.
    data: str = ""  # The fingerprint of its samples, whatever their splits.
    last_step: int | None = None  # The step at which the study's own training ended.
    predicted_weights: str = ""  # The `best_weights` that made its predictions.
    predicted: dict[str, str] = field(default_factory=dict)  # The fingerprint of each split.
    # By split: the share of rollouts that blew up in those predictions, which are of full length.
    blown_up: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Member:
    study: Study
    number: int

    @property
    def name(self) -> str:
        return f"{self.study.prefix}_{self.number:03}"

    @property
    def paths(self) -> RunPaths:
        return RunPaths(self.study.root / self.name)

    @property
    def claim(self) -> Path:
        """A worker holds this lock from drawing the member's values until its last retry."""
        return self.paths.root / "member.lock"

    @property
    def notes_path(self) -> Path:
        return self.paths.root / "member.json"

    def notes(self) -> Notes:
        path = self.notes_path
        return read_record(Notes, path, "member") if path.exists() else Notes()

    def amend(self, **changes: Any) -> None:
        write_record(self.notes_path, to_stored(replace(self.notes(), **changes)))

    def status(self) -> dict[str, Any]:
        return read_status(self.paths.status)

    def options(self) -> dict[str, Any]:
        values = self.study.options | self.study.own_options(self.number)
        return with_values(values, self.notes().values or {}) | {"run_dir": str(self.paths.root)}

    def is_busy(self) -> bool:
        return is_held(self.claim) or is_held(self.paths.lock)

    def has_trained(self) -> bool:
        return any(self.paths.checkpoints.glob("*.pt"))

    def state(self) -> State:
        notes, status = self.notes(), self.status()
        if status.get("state") == "finished" and not self._must_predict(notes, status):
            return "finished"
        if notes.pruned:
            return "pruned"
        if notes.cause:
            return "failed"
        if self.is_busy():
            return "running"
        return "stopped" if status else "waiting"

    def score(self, split: str) -> float | None:
        """The selection metric of the best weights so far."""
        name = score_name(self.notes().metric, split)
        score: float | None = self.status().get("best_values", {}).get(name)
        return score

    def blown_up(self) -> dict[str, float]:
        """By split: the share of the best weights' rollouts that blew up. Steady runs have none."""
        notes, status = self.notes(), self.status()
        best = status.get("best_values", {})
        shares = {split: best.get(f"{BLOWN_UP}_{split}") for split in SPLITS}
        shares = {split: share for split, share in shares.items() if share is not None}
        if notes.blown_up and notes.predicted_weights == best_weights(status):
            shares |= {s: max(own, shares.get(s, 0.0)) for s, own in notes.blown_up.items()}
        return shares

    def inference(self) -> InferencePaths:
        return InferencePaths(self.paths.inference, self.status()["best_epoch"])

    def _must_predict(self, notes: Notes, status: dict[str, Any]) -> bool:
        if self.study.kind == "search":  # Predictions of every trial would only fill the disk.
            return False
        if notes.predicted_weights != best_weights(status):
            return True
        if self.study.kind == "repeat":
            return False
        # The summary reads these files, and `infer` on other data may have replaced them.
        return not has_predictions(self.inference(), notes.predicted)


def score_name(metric: str, split: str) -> str:
    return metric.replace("{split}", split) if "{split}" in metric else f"{metric}_{split}"


def has_predictions(paths: InferencePaths, fingerprints: dict[str, str]) -> bool:
    try:
        return all(Predictions(paths, s).fingerprint == own for s, own in fingerprints.items())
    except InputError:
        return False


def members_left(study: Study) -> list[Member]:
    return [member for member in members(study) if member.state() not in DONE]


def members(study: Study) -> list[Member]:
    return [Member(study, number) for number in range(study.size)]
