"""The runs of a campaign's rounds: training one and scoring its cases, and sending them all."""

from typing import Any

from hpc_train.distributed.console import say
from hpc_train.distributed.world import connect
from hpc_train.runfiles.campaign import Campaign
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import read_status
from hpc_train.runs.defaults import with_defaults
from hpc_train.runs.factory import build_trainer
from hpc_train.runs.infer import InferenceRequest
from hpc_train.runs.options import Options, parse_options
from hpc_train.runs.resume import BUDGETS, FREE
from hpc_train.training.tracker import WAIT_WHEN_FINISHED
from hpc_train.training.tracking.mlflow import MLflow
from hpc_train.util.errors import InputError

_FEW_CASES = 48


def train_round(campaign: Campaign) -> None:
    """Each of the round's ranks runs this."""
    if not (current := campaign.open_round) or current.state != "collected":
        raise InputError(f"No round of the campaign in {campaign.root} waits for its training.")
    run = RunPaths(campaign.root / current.run)
    values: dict[str, Any] = campaign.options | {"data_dir": campaign.data_dir, "run_dir": run.root}
    values["seed"] = (campaign.seed + current.number) % 2**32  # For other draws in each round.
    comm = connect(timeline=values.get("horovod_timeline", False))
    if comm.on_root(lambda: any(run.checkpoints.glob("*.pt"))):
        values.pop("init_from", None)  # The run resumes, and its folder may have moved since.
    elif unseen := _newly_varied(campaign):
        say(f"This round starts from new weights, since the last saw only one value of {unseen}.")
        values.pop("init_from", None)
    elif campaign.trained_rounds():
        values["init_from"] = [str(campaign.latest_run())]
    with comm.checking():
        values = _default_decay(campaign, parse_options(values), comm.size) | values
    trainer = build_trainer(parse_options(values))
    trainer.fit()
    trainer.finalize()
    if comm.on_root(lambda: read_status(run.status)).get("state") != "finished":
        return
    kept = {name: values.get(name) for name in ("data_dir", "run_dir", "device")}
    splits = tuple(split for split in ("train", "validation") if campaign.solved(split))
    options = parse_options(kept | {"inference_mode": True})
    build_trainer(options, InferenceRequest(splits=splits)).infer()


def send_rounds(campaign: Campaign) -> None:
    """Give MLflow what it lacks. `train` would refuse an earlier round, whose data have grown."""
    for run in dict.fromkeys(own.run for own in campaign.trained_rounds()):
        tracker = MLflow(campaign.root / run, Options.model_fields.keys() - FREE - BUDGETS)
        tracker.start()
        tracker.finish(WAIT_WHEN_FINISHED)


def _default_decay(campaign: Campaign, options: Options, ranks: int) -> dict[str, float]:
    """Weights that have memorised a few cases generalise badly, unless a strong decay undoes that.

    The decay falls to the usual one as the cases grow in number. It was measured with Muon alone.
    """
    usual = with_defaults(options, ranks)
    if usual.optimizer != "muon" or options.stages:
        return {}
    strong = min(1.0, _FEW_CASES / len(campaign.solved("train")))
    return {"weight_decay": max(strong, usual.weight_decay or 0.0)}


def _newly_varied(campaign: Campaign) -> str:
    """The inputs that were constant when the last run trained, which therefore cannot read them."""

    def varied(last_round: int | None) -> set[str]:
        cases = campaign.solved("train", last_round)
        names = campaign.inputs or ()
        return {name for name in names if len({case.values.get(name) for case in cases}) > 1}

    trained = campaign.trained_rounds()
    return ", ".join(sorted(varied(None) - varied(trained[-1].number))) if trained else ""
