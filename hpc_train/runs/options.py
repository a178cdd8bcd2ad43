"""Every training option, in one model that also feeds the command line."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from hpc_train.config.structures import (
    Arguments,
    Decay,
    Every,
    Named,
    Optimizer,
    Plugin,
    Sources,
    Stages,
    StepWindow,
    Weights,
)
from hpc_train.config.values import (
    AnyCase,
    Count,
    Device,
    Folder,
    Fraction,
    Index,
    MayBeOff,
    ModelName,
    Names,
    NonNegative,
    Positive,
    Renaming,
    Seconds,
    Whole,
)
from hpc_train.util.errors import InputError, suggest

LossType = Literal["rel_l2_loss", "mae_loss", "mse_loss", "rmse_loss", "huber_loss"]
Aggregator = Literal["sum", "uncertainty", "gradnorm", "relobralo"]
Precision = Literal["fp32", "bf16", "fp16"]
Preprocess = Literal["normalization", "standardization", "none"]
PaddingMode = Literal["zeros", "reflect", "replicate"]


def _option(default: Any, text: str) -> Any:
    return Field(default, description=text)


class Options(BaseModel):
    """None stands for a value that follows from the data, the launch or the other options."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        validate_default=True,
        protected_namespaces=(),
    )

    data_dir: Folder = _option("data", "Folder of shots, or of train, val and test folders.")
    inputs: Names | None = _option(None, "Input fields, comma-separated: the set's own, or SDF.")
    targets: Names | None = _option(None, "Target fields: the set's own, or u,v.")
    rename: Renaming | None = _option(None, "Stored names to field names, as in Ux=u,Uy=v.")
    fluid_side: Annotated[Literal["auto", "positive", "negative"], AnyCase] | None = _option(
        None,
        "The SDF's sign in the fluid; for a mask, positive is its higher value. Positive unless "
        "the file or its velocity shows otherwise.",
    )
    dim: Annotated[Literal[2, 3], Whole] | None = _option(None, "By default, as the data show.")
    validation_ratio: Fraction = _option(0.1, "Share for validation, in a set without splits.")
    test_ratio: Fraction = _option(0.1, "Share for testing, in a set without splits.")
    split_seed: Index | None = _option(None, "Redraw the splits from this seed, at their sizes.")
    folds: Count | None = _option(None, "Divide training and validation samples into these.")
    fold: Index | None = _option(None, "Hold this one of the folds out, as the test split.")
    preprocess_type: Annotated[Preprocess, MayBeOff] = _option("normalization", "Field scaling.")
    scale: Positive = _option(2.0, "Width of the normalised range; 1 gives [0, 1].")
    mirror: Annotated[Literal["x", "y", "z", "none"], MayBeOff] | None = _option(
        None, "Augment by reversing this axis. Off unless the data set says so."
    )
    mirror_negate: Names | None = _option(
        None, "Fields that change sign in the mirror, or none. Usual names are recognised."
    )
    loading: Annotated[Literal["auto", "memory", "stream"], AnyCase] = _option(
        "auto", "Hold the data in memory, or stream it from disk."
    )
    workers: Index = _option(2, "Reading processes per rank when streaming.")
    max_labelled: Count | None = _option(None, "Use only so many training flows' labels.")
    stage_to: str | None = _option(None, "Copy the data here first, once a node; $TMPDIR, say.")

    model_name: ModelName = _option("AMR_Net", "UNet, Patched_UNet, Pix2PixHD, module:Name.")
    model_args: Arguments | None = _option(None, "For your own network, as in width=32,depth=4.")
    preset: Annotated[Literal["fast", "paper"], AnyCase] = _option(
        "fast", "The network's size, and the defaults that go with it."
    )
    network_revision: Annotated[Literal[1, 2, 3], Whole] = _option(
        3, "Of the fast networks; a run keeps its own."
    )
    score_revision: Annotated[Literal[1, 2], Whole] = _option(
        2, "How the loss and the headline error weigh the targets; a run keeps its own."
    )
    trust_code: bool = _option(False, "Run Python code that a run folder names or holds.")
    task: Plugin | None = _option(None, "Your own task, as package.module:Name, in place of flow.")
    task_args: Arguments | None = _option(None, "For your own task.")
    init_from: Sources | None = _option(None, "Start from the weights of these runs.")
    max_reinits: Index = _option(3, "How often a collapsed start gets new weights.")
    padding_mode: Annotated[PaddingMode, AnyCase] = _option("zeros", "At the domain's edges.")
    dropout: Fraction = _option(0.0, "Dropout rate on the coarsest level.")
    chunk_memory: Positive = _option(0.25, "GB of activations for one chunk of patches.")

    loss_type: Annotated[LossType, AnyCase] = _option("rel_l2_loss", "The loss on each level.")
    losses: Weights | None = _option(None, "Loss terms and weights, as in mae,continuity=0.1.")
    loss_args: Arguments | None = _option(None, "For the loss terms, as in viscosity=0.025.")
    aggregator: Annotated[Aggregator, AnyCase] = _option("sum", "How the terms are balanced.")
    aggregator_args: Arguments | None = _option(None, "For the aggregator.")
    optimizer: Optimizer = _option("adamw", "The optimiser; muon for the fast networks.")
    optimizer_args: Arguments | None = _option(None, "For the optimiser, as in momentum=0.8.")
    precision: Annotated[Precision, AnyCase] = _option("fp32", "Of the training passes.")
    compile: bool = _option(False, "Compile the network with torch.compile.")
    cuda_graphs: bool = _option(False, "Replay the network's kernels as CUDA graphs.")
    tf32: bool = _option(True, "On a GPU, let float32 training passes use TensorFloat-32.")
    deterministic: bool = _option(False, "On a GPU, repeat bit for bit; no autotuning.")
    batch_size: Count = _option(4, "Samples per rank and forward pass.")
    grad_accum: Count = _option(1, "Forward passes per update.")
    lr: Positive = _option(2e-3, "Peak learning rate, before lr_scaling.")
    lr_scaling: Annotated[Literal["linear", "sqrt", "none"], MayBeOff] | None = _option(
        None, "How lr grows with the rank count: sqrt, or none under Adasum."
    )
    beta_1: Fraction = _option(0.9, "Adam's first decay rate; SGD's momentum.")
    beta_2: Fraction = _option(0.99, "Adam's second decay rate; RMSprop's smoothing.")
    weight_decay: NonNegative | None = _option(
        None, "0.1 for Muon and AdamW, and 0 for the others."
    )
    clip_grad_norm: NonNegative = _option(1.0, "Largest gradient norm; 0 turns clipping off.")
    scheduler: Decay = _option("linear", "The decay after the warm-up.")
    scheduler_args: Arguments | None = _option(None, "For the decay, as in milestones=[8,12].")
    warmup: Fraction = _option(0.03, "Share of the run over which the rate rises.")
    use_adasum: bool = _option(False, "Combine the ranks' updates by Adasum.")
    fp16_allreduce: bool = _option(False, "Send gradients in half precision.")
    gradient_predivide_factor: Positive = _option(1.0, "Divide by this before the allreduce.")

    n_epochs: Count | None = _option(None, "The run's total epochs; by default to suit the data.")
    max_steps: Count | None = _option(None, "The run's total updates.")
    time_budget: Seconds | None = _option(None, "The run's total time, in seconds or HH:MM:SS.")
    stages: Stages | None = _option(None, "A list of stages, or grow: block by block, then all.")
    early_stop_metric: str | None = _option(None, "What picks the best weights, and stops the run.")
    early_stop_mode: Annotated[Literal["min", "max"], AnyCase] | None = _option(
        None, "Whether lower or higher is better."
    )
    patience: Count | None = _option(None, "Stop after so many validations without progress.")
    min_delta: NonNegative | None = _option(None, "The least change that counts as progress.")
    max_wall_time: Seconds | None = _option(None, "This start stops, resumably, within this time.")
    stall_timeout: Seconds = _option(600, "End the job if a rank makes no progress for so long.")

    validate_every: Every = _option("1 epochs", "As in 100 steps, 2 epochs or 30 s.")
    metrics: Names | None = _option(None, "Further validation metrics, or all.")
    monitors: Named | None = _option(None, "probe, mass_flux, gradient_norm, or module:Name.")
    monitor_every: Every | None = _option(None, "For monitors that have no interval; each epoch.")
    inferencer: Folder | None = _option(None, "Predict these geometries as training goes.")
    inferencer_every: Every | None = _option(None, "How often; each epoch.")
    figures_every: Every | None = _option(None, "Draw truth, prediction and error so often.")
    curves_every: Every | None = _option(None, "Redraw curves.png so often; each minute.")
    hooks: Named | None = _option(None, "Your own hooks, as package.module:Name.")
    tensorboard: bool = _option(False, "Write TensorBoard events.")
    histograms_every: Every | None = _option(None, "Add weights and gradients to TensorBoard.")
    profile: StepWindow | None = _option(None, "Trace the steps FIRST:LAST on each rank.")
    horovod_timeline: bool = _option(False, "Add Horovod's timeline to the trace.")

    run_dir: Folder | None = _option(None, "The run folder; runs/MODEL_NAME by default.")
    ranks: Count | None = _option(None, "Launch this many local ranks.")
    device: Device = _option("auto", "auto, cpu, cuda or cuda:N.")
    seed: Annotated[int, Field(ge=0, lt=2**32)] = _option(0, "For weights, order, augmentation.")
    checkpoint_every_steps: Count | None = _option(None, "Save after this many updates.")
    checkpoint_every_epochs: Count | None = _option(
        None, "Save after this many epochs; by default after each, but at most once in 10 s."
    )
    checkpoint_every_seconds: Seconds = _option(300, "Save after this much time.")
    keep_every_epochs: Count = _option(10, "Keep the checkpoint of every such epoch for good.")
    run_number: Index | None = _option(None, "Segment number; n_epochs is then added in it.")
    inference_mode: bool = _option(False, "Score a trained run instead of training.")
    state_file_dir: Folder | None = _option(None, "The run to load in inference mode.")
    load_nth_state_file: Index | None = _option(None, "The epoch to load; by default the best.")

    @model_validator(mode="after")
    def _compatible(self) -> Self:
        if self.validation_ratio + self.test_ratio >= 1:
            raise ValueError("validation_ratio and test_ratio leave nothing to train on.")
        if self.folds == 1:
            raise ValueError("folds is 1, which leaves nothing to train on. Give 2 or more.")
        if self.use_adasum and self.gradient_predivide_factor != 1:
            raise ValueError("use_adasum does not average, so drop gradient_predivide_factor.")
        for name in ("inputs", "targets"):
            if getattr(self, name) == ():
                raise ValueError(f"{name} names no field.")
        return self

    def plain(self) -> dict[str, Any]:
        """The values as YAML and checkpoints store them."""
        return self.model_dump(mode="json")

    def given(self) -> dict[str, Any]:
        """The values that were set, as opposed to defaulted."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)


def parse_options(values: Mapping[str, Any], origin: str = "") -> Options:
    """Validate `values`; `origin` names the file that they came from, for messages."""
    where = f"{origin}: " if origin else ""
    for name in values:
        if name not in Options.model_fields:
            raise InputError(
                f"{where}unknown option '{name}'.{suggest(name, Options.model_fields)}"
            )
    try:
        return Options(**{name: value for name, value in values.items() if value is not None})
    except ValidationError as error:
        raise InputError(where + explain(error)) from None


def explain(error: ValidationError) -> str:
    problems = []
    for problem in error.errors():
        text = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        subject = f"{'.'.join(map(str, problem['loc']))} {problem['input']!r}: "
        problems.append((subject if problem["loc"] else "") + text)
    return "\n".join(problems)
