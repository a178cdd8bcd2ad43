"""Our job in Lightning with DDP: validation, logged metrics, and the last and best checkpoints."""

import os
from collections.abc import Callable
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor
from torch.utils.data import DataLoader

from hpc_train.datasets.loader import Batch
from hpc_train.training.task import for_split
from jobs.benchmarks.suite.worker import Worker, set_rate

_PRECISIONS: dict[str, Any] = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}


class _Optimizer(torch.optim.Optimizer):
    """Ours, as Lightning wants one."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker.weights, {})
        self.inner = worker.optimizer()

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        loss = closure()
        self.inner.step()
        return loss

    def state_dict(self) -> Any:
        return self.inner.state_dict()

    def load_state_dict(self, state: Any) -> None:
        self.inner.load_state_dict(state)


class _Module(lightning.LightningModule):
    def __init__(self, worker: Worker, splits: list[str]) -> None:
        super().__init__()
        self.model, self._worker, self._splits = worker.task.model, worker, splits
        self._optimizer = _Optimizer(worker)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self._optimizer

    def training_step(self, batch: Batch) -> Tensor:
        worker, done = self._worker, (self.global_step + 1) / self.trainer.max_steps
        set_rate(self._optimizer.inner, worker.plan.rate, done, worker.plan.warmup)
        return self._score(worker.task.augment(batch, self.current_epoch), "train")

    def on_train_batch_end(self, *_: Any) -> None:
        self._worker.marks.mark()

    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score(batch, self._splits[dataloader_idx])

    def _score(self, batch: Batch, split: str) -> Tensor:
        task = self._worker.task
        scores = task.score(batch)
        loss = torch.stack([w * scores.losses[n].mean() for n, w in task.weights.items()]).sum()
        metrics = {for_split(name, split): v.mean() for name, v in scores.metrics.items()}
        self.log_dict(
            metrics | {f"loss_{split}": loss},
            on_step=False,  # So the ranks' metrics are reduced once an epoch.
            on_epoch=True,
            sync_dist=True,
            batch_size=len(batch["index"]),
            add_dataloader_idx=False,
        )
        return loss


def fit(worker: Worker, splits: list[str]) -> None:
    options, task = worker.options, worker.task
    os.environ["LOCAL_RANK"] = str(worker.rank)  # Lightning then starts no processes itself.
    worker.join_group()

    def loader(split: str) -> DataLoader[Batch]:
        # The data are in memory, and workers would only take the ranks' cores.
        pinned = worker.device.type == "cuda"
        return DataLoader(
            task.splits[split], options.batch_size, split == "train", pin_memory=pinned
        )

    trainer = lightning.Trainer(
        accelerator=worker.device.type,
        devices=worker.size,
        strategy=DDPStrategy(
            cluster_environment=LightningEnvironment(),
            gradient_as_bucket_view=True,
            static_graph=True,
            broadcast_buffers=False,
        ),
        precision=_PRECISIONS[options.precision],
        max_steps=options.max_steps or -1,
        gradient_clip_val=worker.plan.clip_norm or None,
        logger=CSVLogger(worker.folder),
        callbacks=[ModelCheckpoint(worker.folder, monitor="rel_l2_validation", save_last=True)],
        num_sanity_val_steps=0,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(_Module(worker, splits), loader("train"), [loader(split) for split in splits])
