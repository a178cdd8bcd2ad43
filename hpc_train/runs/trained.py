"""Restoring the predictor of a run, an ensemble or a campaign, in one process."""

from pathlib import Path
from typing import Any

import torch

from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.problems.predictor import Predictor
from hpc_train.problems.registry import problem_named
from hpc_train.problems.setup import SetupContext
from hpc_train.problems.trust.estimate import Trust
from hpc_train.runfiles.campaign import Campaign, is_campaign
from hpc_train.runfiles.ensemble import Ensemble, is_ensemble
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runs.options import parse_options
from hpc_train.runs.resume import for_inference
from hpc_train.training.checkpoint import load_checkpoint
from hpc_train.util.errors import InputError


def load_predictor(
    folder: Path, epoch: int | None, device: torch.device, **changes: Any
) -> Predictor:
    """Of a run or an ensemble, with the weights after `epoch` or the best.

    `changes` are options such as `trust_code`. The process's settings and random state are kept.
    """
    root = folder.expanduser().absolute()
    if not (is_ensemble(root) or RunPaths(root).study.is_file()):
        return load_run(root, epoch, device, **changes)
    if not is_ensemble(root):
        raise InputError(
            f"{root} is a study without a calibrated ensemble. Name the folder of one of its runs."
        )
    if epoch is not None:
        raise InputError(
            "An ensemble is calibrated for its members' best weights, so it takes no epoch. For "
            "another epoch, name a member."
        )
    ensemble = Ensemble.read(root)
    first, *others = (load_run(run, None, device, **changes) for run in ensemble.folders(root))
    first.join(others, ensemble)
    return first


def load_run(run: Path, epoch: int | None, device: torch.device, **changes: Any) -> Predictor:
    """As `load_predictor`, for one run alone, or the last finished round of a campaign."""
    if is_campaign(folder := run.expanduser().absolute()):
        campaign = Campaign.read(folder)
        run = campaign.latest_run()
        changes["data_dir"] = changes.get("data_dir") or campaign.data_dir  # It may have moved.
    asked = parse_options(changes | {"inference_mode": True, "load_nth_state_file": epoch})
    root = RunPaths.containing(run.expanduser().absolute()).root
    if root.is_file():
        raise InputError(f"{root} is a file. Name the folder of a trained run.")
    saved = load_checkpoint(root, "best" if epoch is None else epoch)
    problem, options = problem_named(saved.problem), for_inference(asked, saved.options, root)
    predictor = problem.predictor(options, saved, SetupContext(root, SerialCommunicator(), device))
    predictor.trust = Trust.of(saved, problem.signal_powers)
    return predictor
