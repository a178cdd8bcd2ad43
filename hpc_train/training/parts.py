"""All that the trainer is handed, built and restored from the checkpoint."""

from dataclasses import dataclass

import torch

from hpc_train.datasets.loader import Loader
from hpc_train.training.best_weights import BestWeights
from hpc_train.training.evaluation import Evaluator
from hpc_train.training.meters import Meters
from hpc_train.training.notifier import Notifier
from hpc_train.training.position import Position
from hpc_train.training.saving import RunFolder, Saver
from hpc_train.training.stages import Stages
from hpc_train.training.stop_rules import StopRules
from hpc_train.training.sync import StopAndSaveSync
from hpc_train.training.updates import Updater


@dataclass(frozen=True)
class Parts:
    position: Position
    loader: Loader
    stages: Stages
    meters: Meters  # Of the training split, over the epoch so far.
    updater: Updater
    sync: StopAndSaveSync
    evaluator: Evaluator
    best_weights: BestWeights
    stop_rules: StopRules
    notifier: Notifier
    saver: Saver
    run_folder: RunFolder
    device: torch.device
    stall_seconds: float | None

    def has_work(self) -> bool:
        return not self.sync.stopped and not self.stop_rules.finished()
