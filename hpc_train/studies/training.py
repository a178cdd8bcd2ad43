"""What each rank of a member runs: its training, then its predictions."""

from hpc_train.config.options import parse_options
from hpc_train.distributed.world import connect
from hpc_train.results.predictions import Predictions
from hpc_train.runs.factory import build_trainer
from hpc_train.studies import pruning
from hpc_train.studies.member import Member
from hpc_train.training.hooks import Hook, Observation, View
from hpc_train.training.position import Position
from hpc_train.training.task import for_split


class _Notetaker(Hook):
    """For rank 0."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self._pruned = False

    def on_start(self, view: View) -> None:
        self._sign = 1 if view.task.selection_mode == "min" else -1
        self._member.amend(metric=view.task.selection_metric, sign=self._sign)

    def on_observation(self, view: View, observation: Observation) -> None:
        score = observation.values.get(for_split(view.task.selection_metric, "validation"))
        if self._member.study.kind == "search" and score is not None and not self._pruned:
            self._pruned = pruning.report(self._member, view.fraction, self._sign * score)

    def wants_stop(self, at: Position) -> str | None:
        return pruning.PRUNED if self._pruned else None


def train_member(member: Member) -> None:
    options = parse_options(member.options())
    comm = connect(timeline=options.horovod_timeline)
    trainer = build_trainer(options, hooks=[_Notetaker(member)] if comm.is_root else [])
    trainer.fit()
    trainer.finalize()
    status = comm.on_root(member.status)
    if status.get("state") != "finished" or member.study.kind == "search":
        return
    scores = trainer.infer()
    if comm.is_root:
        splits = [
            s for s in ("validation", "test") if f"samples_{s}" in scores and not options.task
        ]
        data = Predictions(member.inference(), splits[0]).attributes if splits else {}
        member.amend(
            predicted_step=status["best_step"],
            predicted_splits=splits,
            predicted_data=data.get("data_fingerprint", ""),
        )
