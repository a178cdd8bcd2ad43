"""The options of steady flow on grids."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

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

_SYMMETRIES = [f"{kind}_{axis}" for kind in ("shift", "mirror", "rotate") for axis in "xyz"]


def _known_symmetries(names: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(sorted({name.lower() for name in names})) or ("none",)
    if names != ("none",) and not set(names) <= set(_SYMMETRIES):
        raise ValueError(
            "give shift, mirror or rotate with an axis, as in shift_y,rotate_x, or none"
        )
    return names


class SteadyOptions(MirrorOptions, GridOptions, NetworkOptions, ProblemOptions):
    title = "Steady flow"

    symmetries: Annotated[Names, AfterValidator(_known_symmetries)] | None = option(
        None,
        "Further symmetries, as in shift_y,rotate_x, or none. A data set may name its own.",
    )
    inflow: Names | None = option(
        None,
        "Scale the flow by the inflow's speed or velocity, which these inputs give, or none. "
        "A data set may name its own.",
        "model",
    )
    first_guess: bool | None = option(
        None,
        "Whether AMR_Net may start from an estimate of a plane, laminar flow.",
        "model",
        default_text="where it fits the training flows",
    )
    refine_share: Annotated[float, Field(gt=0, le=1)] | None = option(
        None,
        "The share of the domain that AMR_Net refines on each level; 1 runs every patch.",
        "model",
        default_text="to suit the training flows",
    )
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
