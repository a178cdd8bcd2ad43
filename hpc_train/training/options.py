"""The options of the trainer and its parts, which hold for every kind of problem."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hpc_train.config.groups import OptionGroup, option
from hpc_train.config.values import (
    AnyCase,
    Arguments,
    Count,
    Decay,
    Device,
    Every,
    Fraction,
    Index,
    MayBeOff,
    Named,
    NonNegative,
    Optimizer,
    Positive,
    Seconds,
    Sources,
    Stages,
    StepWindow,
    Weights,
)

Aggregator = Literal["sum", "uncertainty", "gradnorm", "relobralo"]
Precision = Literal["fp32", "bf16", "fp16"]


class StartOptions(OptionGroup):
    title = "Initial weights"

    seed: Annotated[int, Field(ge=0, lt=2**32)] = option(
        0, "Seeds the weights, the sample order and the augmentation."
    )
    init_from: Sources | None = option(None, "Start from the weights of these runs.", is_path=True)
    max_reinits: Index = option(3, "How often a start without gradients gets new weights.")


class LossOptions(OptionGroup):
    title = "Loss"

    losses: Weights | None = option(None, "Loss terms and weights, as in mae,continuity=0.1.")
    aggregator: Annotated[Aggregator, AnyCase] = option("sum", "How the terms are balanced.")
    aggregator_args: Arguments | None = option(None, "Arguments of the aggregator.")


class OptimizerOptions(OptionGroup):
    title = "Optimiser and learning rate"

    optimizer: Optimizer = option(
        "adamw",
        "The optimiser.",
        default_text="muon; adam with preset paper; adamw with your own network or task, or Adasum",
    )
    optimizer_args: Arguments | None = option(None, "Its arguments, as in momentum=0.8.")
    batch_size: Count = option(4, "Samples per rank and forward pass.", common=True)
    grad_accum: Count = option(1, "Forward passes per update.")
    lr: Positive = option(2e-3, "Peak learning rate, before lr_scaling.", common=True)
    lr_scaling: Annotated[Literal["linear", "sqrt", "none"], MayBeOff] | None = option(
        None, "How lr grows with the rank count.", default_text="sqrt; none under Adasum"
    )
    beta_1: Fraction = option(0.9, "Adam's first decay rate, and SGD's momentum.")
    beta_2: Fraction = option(0.99, "Adam's second decay rate, and RMSprop's smoothing.")
    weight_decay: NonNegative | None = option(
        None, "Weight decay.", default_text="0.1 for muon and adamw; else 0"
    )
    clip_grad_norm: NonNegative = option(1.0, "Largest gradient norm; 0 turns clipping off.")
    scheduler: Decay = option("linear", "How the learning rate decays after the warm-up.")
    scheduler_args: Arguments | None = option(None, "Its arguments, as in milestones=[8,12].")
    warmup: Fraction = option(0.03, "Share of the run over which the learning rate rises.")
    stages: Stages | None = option(None, "A list of stages, or grow: block by block, then all.")


class BudgetOptions(OptionGroup):
    title = "Budget and early stopping"

    n_epochs: Count | None = option(
        None, "The run's total epochs; by default to suit the data.", "budget", common=True
    )
    max_steps: Count | None = option(None, "The run's total updates.", "budget")
    time_budget: Seconds | None = option(
        None, "The run's total time, in seconds or HH:MM:SS.", "budget", common=True
    )
    max_wall_time: Seconds | None = option(
        None, "Save and stop within this time. Repeat the command to resume.", "start"
    )
    early_stop_metric: str | None = option(
        None, "The metric that picks the best weights and drives early stopping."
    )
    early_stop_mode: Annotated[Literal["min", "max"], AnyCase] | None = option(
        None, "Whether lower or higher values of that metric are better."
    )
    patience: Count | None = option(None, "Stop after this many validations without progress.")
    min_delta: NonNegative | None = option(None, "The least change that counts as progress.")


class CheckpointOptions(OptionGroup):
    title = "Checkpoints"

    checkpoint_every_steps: Count | None = option(None, "Save after this many updates.", "free")
    checkpoint_every_epochs: Count | None = option(
        None, "Save after this many epochs.", "free", default_text="each, but at most once in 10 s"
    )
    checkpoint_every_seconds: Seconds = option(300, "Save after this much time.", "free")
    keep_every_epochs: Count = option(10, "Keep the checkpoint of every such epoch.", "free")


class MonitoringOptions(OptionGroup):
    title = "Validation and monitoring"

    validate_every: Every = option(
        "1 epochs", "How often to validate, as in 100 steps, 2 epochs or 30 s.", "free"
    )
    monitors: Named | None = option(
        None, "probe, mass_flux, gradient_norm, or your own as package.module:Name.", "free"
    )
    monitor_every: Every | None = option(
        None, "The interval of monitors that have none.", "free", default_text="each epoch"
    )
    curves_every: Every | None = option(
        None, "How often to redraw curves.png.", "free", default_text="each minute"
    )
    hooks: Named | None = option(None, "Your own hooks, as package.module:Name.", "free")
    tensorboard: bool = option(False, "Write TensorBoard events.", "free")
    mlflow: bool = option(False, "Log to MLflow: ./mlflow.db, or MLFLOW_TRACKING_URI.", "free")
    histograms_every: Every | None = option(
        None, "How often to add histograms of weights and gradients to TensorBoard.", "free"
    )
    profile: StepWindow | None = option(None, "Trace the steps FIRST:LAST on each rank.", "start")
    horovod_timeline: bool = option(False, "Add Horovod's timeline to the trace.", "start")


class DeviceOptions(OptionGroup):
    title = "Devices and ranks"

    device: Device = option("auto", "auto, cpu, cuda or cuda:N.", "start", common=True)
    ranks: Count | None = option(None, "Launch this many ranks on this host.", "free", common=True)
    precision: Annotated[Precision, AnyCase] = option("fp32", "The precision of training.")
    compile: bool = option(False, "Compile the network with torch.compile.", "free")
    cuda_graphs: bool = option(False, "Replay the network's kernels as CUDA graphs.", "free")
    tf32: bool = option(True, "On a GPU, let float32 training passes use TensorFloat-32.", "free")
    deterministic: bool = option(False, "On a GPU, repeat a run bit for bit.", "free")
    use_adasum: bool = option(False, "Combine the ranks' updates by Adasum.")
    fp16_allreduce: bool = option(False, "Send gradients in half precision.")
    gradient_predivide_factor: Positive = option(1.0, "Divide by this before the allreduce.")
    stall_timeout: Seconds = option(600, "End the job if a rank stalls for this long.", "free")

    @model_validator(mode="after")
    def _fits_adasum(self) -> Self:
        if self.use_adasum and self.gradient_predivide_factor != 1:
            raise ValueError("use_adasum does not average, so drop gradient_predivide_factor.")
        return self
