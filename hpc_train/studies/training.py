"""What each rank of a member runs: its training, then its predictions."""

from hpc_train.distributed.world import connect
from hpc_train.problems.registry import problem_for
from hpc_train.runfiles.history import read_rows
from hpc_train.runfiles.names import BLOWN_UP
from hpc_train.runfiles.paths import SPLITS
from hpc_train.runfiles.predictions import Predictions
from hpc_train.runfiles.status import best_weights
from hpc_train.runs.factory import build_trainer
from hpc_train.runs.options import parse_options
from hpc_train.studies.member import Member, members
from hpc_train.training.hooks import Hook, Observation, View
from hpc_train.training.position import Position
from hpc_train.training.task import for_split
from hpc_train.util.errors import InputError

PRUNED = "the search's pruner"  # The reason in a pruned trial's status.
# The trials of a search over one of these do not train on the same data.
_CHOOSE_DATA = {"inputs", "rename", "fluid_side", "max_labelled", "task_args"}


class _MemberNotes(Hook):
    """On rank 0: keeps the member's notes for the study, and prunes a search's trial."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self._pruned = False

    def on_start(self, view: View) -> None:
        self._sign = 1 if view.task.selection_mode == "min" else -1
        # The study's own options choose the score, so that all its trials share one.
        options = parse_options(self._member.study.options)
        self._metric = (view.task.selection_metric, *problem_for(options).headline(options))[-1]
        self._member.amend(metric=self._metric, sign=self._sign)
        self._refuse_other_data(view.position.segment)

    def on_end(self, view: View) -> None:
        if view.finished:
            self._member.amend(last_step=view.position.step)

    def _refuse_other_data(self, segment: int) -> None:
        """The command checked only a few shots. This compares all of them, after their reading."""
        member, study = self._member, self._member.study
        searched = {name.partition(".")[0] for name in study.space}
        if study.options.get("max_labelled") or _CHOOSE_DATA & searched:
            return
        own = read_rows(member.paths.result(0, segment))[1]["shots_fingerprint"]
        for other in members(study):
            if other.has_trained() and other.notes().data not in ("", own):
                raise InputError(
                    f"The data differ from those on which {other.name} has trained. Restore them, "
                    "or choose another --study_dir."
                )
        member.amend(data=own)

    def on_observation(self, view: View, observation: Observation) -> None:
        score = observation.values.get(for_split(self._metric, "validation"))
        if self._member.study.kind == "search" and score is not None and not self._pruned:
            from hpc_train.studies.search import report_progress  # Only a search has Optuna.

            self._pruned = report_progress(self._member, view.fraction, self._sign * score)

    def wants_stop(self, at: Position) -> str | None:
        return PRUNED if self._pruned else None


def train_member(member: Member) -> None:
    options = parse_options(member.options())
    comm = connect(timeline=options.horovod_timeline)
    trainer = build_trainer(options, hooks=[_MemberNotes(member)] if comm.is_root else [])
    trainer.fit()
    trainer.finalize()
    status = comm.on_root(member.status)
    if status.get("state") != "finished" or member.study.kind == "search":
        return
    scores = trainer.infer()
    if comm.is_root:
        files = member.inference()
        splits = [s for s in SPLITS if f"samples_{s}" in scores and files.all_predictions(s)]
        predicted = {split: Predictions(files, split).fingerprint for split in splits}
        blown_up = {s: scores[name] for s in splits if (name := f"{BLOWN_UP}_{s}") in scores}
        member.amend(predicted_weights=best_weights(status), predicted=predicted, blown_up=blown_up)
