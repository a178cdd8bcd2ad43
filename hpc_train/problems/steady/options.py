"""The options of steady flow on grids."""

from typing import Annotated, Literal

from hpc_train.config.groups import option
from hpc_train.config.values import (
    AnyCase,
    Arguments,
    Every,
    Folder,
    MayBeOff,
    Names,
    Positive,
    Whole,
)
from hpc_train.datasets.options import GridOptions, Preprocess
from hpc_train.models.options import NetworkOptions
from hpc_train.problems.mirroring import MirrorOptions
from hpc_train.problems.options import ProblemOptions

SUPERVISED = ("rel_l2", "mae", "mse", "rmse", "huber")
LABEL_FREE = ("continuity", "momentum", "wall", "monotonicity")
LossType = Literal["rel_l2_loss", "mae_loss", "mse_loss", "rmse_loss", "huber_loss"]


class SteadyOptions(MirrorOptions, GridOptions, NetworkOptions, ProblemOptions):
    title = "Steady flow"

    preprocess_type: Annotated[Preprocess, MayBeOff] = option(
        "normalization", "How the fields are scaled."
    )
    scale: Positive = option(2.0, "Width of the normalised range; 1 gives [0, 1].")
    loss_type: Annotated[LossType, AnyCase] = option("rel_l2_loss", "The loss on each level.")
    loss_args: Arguments | None = option(None, "Arguments of loss terms, as in viscosity=0.025.")
    score_revision: Annotated[Literal[1, 2], Whole] = option(
        2,
        "How the loss and the score weigh the targets. A run keeps its own.",
        "model",
        hidden=True,
        defines_score=True,
    )
    metrics: Names | None = option(None, "Further validation metrics, or all.", "free")
    inferencer: Folder | None = option(
        None, "Predict the geometries in this folder as training goes on.", "free", is_path=True
    )
    inferencer_every: Every | None = option(
        None, "How often to predict them.", "free", default_text="each epoch"
    )
    figures_every: Every | None = option(
        None, "How often to draw truth, prediction and error.", "free"
    )
