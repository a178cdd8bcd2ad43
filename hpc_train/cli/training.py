"""The `train` and `infer` commands."""

from pathlib import Path
from typing import Any

import click

from hpc_train.cli.job_files import read_job
from hpc_train.cli.options import (
    PATH,
    CommandWithGroups,
    CommandWithSplits,
    has_published_spelling,
    importing_torch,
    launch_if_asked,
    model_options,
    option,
    parse_splits,
)
from hpc_train.distributed.launch import detect_launch
from hpc_train.distributed.stop_signals import catch_signals
from hpc_train.runfiles.campaign import Campaign, is_campaign
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runs import trust
from hpc_train.runs.options import Options, parse_options
from hpc_train.studies.study import is_study


@click.command(cls=CommandWithGroups)
@click.argument("job", required=False, type=PATH)
@model_options(Options.model_fields)
def train(job: Path | None, **flags: Any) -> None:
    """Train, or resume if the run folder holds a checkpoint.

    JOB is a YAML file of options. The command line overrides it.
    """
    # Under a launcher, its number of ranks overrides that of the job file.
    options, _ = read_job(job, flags, ignore_ranks=detect_launch().kind != "none")
    launch_if_asked(options.ranks, stoppable=not options.inference_mode)
    if not options.inference_mode:
        catch_signals(for_good=True)  # Early, so that a signal in the slow imports counts.

    with importing_torch():
        from hpc_train.runs.factory import build_trainer

    trainer = build_trainer(options, published_spelling=has_published_spelling())
    trainer.initialize()
    if options.inference_mode:
        trainer.infer()
    else:
        trainer.fit()
    trainer.finalize()


@click.command(cls=CommandWithSplits)
@click.argument("run", type=PATH)
@option("--out_dir", type=PATH, help="The folder to write to; by default RUN/inference.")
@option("--splits", default="", help="Any of train, validation, test; by default the last two.")
@option("--all_levels", is_flag=True, help="Also write the coarser levels.")
@model_options(("start", "steps"), with_defaults=False)
@model_options(
    ("data_dir", "load_nth_state_file", "batch_size", "device", "ranks", "loading", "trust_code"),
    with_defaults=False,
)
def infer(run: Path, out_dir: Path | None, splits: str, all_levels: bool, **flags: Any) -> None:
    """Write a trained run's or an ensemble's predictions, scores and timings."""
    if is_campaign(run):
        campaign = Campaign.read(run.absolute())
        run, flags["data_dir"] = campaign.latest_run(), flags["data_dir"] or campaign.data_dir
    options = parse_options(flags | {"inference_mode": True, "state_file_dir": run})
    names = parse_splits(splits)
    trust.guard(RunPaths.containing(options.state_file_dir or run).root, options)
    launch_if_asked(options.ranks)

    with importing_torch():
        from hpc_train.runs.factory import build_trainer
        from hpc_train.runs.infer import InferenceRequest

    request = InferenceRequest(out_dir, names, all_levels)
    if is_study(folder := run.absolute()):
        from hpc_train.studies.inference import infer_ensemble

        infer_ensemble(folder, options, request)
        return
    trainer = build_trainer(options, request)
    trainer.infer()
    trainer.finalize()
