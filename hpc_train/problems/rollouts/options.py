"""The options of flow in time, on grids and on meshes."""

from typing import Annotated

from pydantic import Field

from hpc_train.config.groups import option
from hpc_train.config.values import Count, Index, NonNegative
from hpc_train.datasets.options import FieldOptions
from hpc_train.models.options import ModelOptions
from hpc_train.problems.options import ProblemOptions

DEFAULTS = {"history": 1, "unroll": 4, "time_stride": 1, "input_noise": 0.0, "error_gain": 5.0}


class RolloutOptions(FieldOptions, ModelOptions, ProblemOptions):
    title = "Flow in time"

    # Runs of other kinds store these too, so a default here could never change.
    history: Count | None = option(
        None, "Frames that the model sees.", "model", default_text=str(DEFAULTS["history"])
    )
    time_stride: Count | None = option(
        None, "Stored frames per model step.", "model", default_text="1", defines_score=True
    )
    unroll: Count | None = option(
        None,
        "Most steps in one training rollout. The length grows to this during the run.",
        default_text=str(DEFAULTS["unroll"]),
    )
    gradient_steps: Count | None = option(
        None,
        "Cut the gradient after so many steps of a rollout. With 1, none goes through time.",
        default_text="all",
    )
    input_noise: NonNegative | None = option(
        None,
        "Noise on the first frames of a training rollout, relative to a step's usual change.",
        default_text="0; 0.05 on meshes, of each mode's size",
    )
    error_gain: NonNegative | None = option(
        None,
        "A training rollout goes on from its first error times up to this factor; 0 turns it off.",
        default_text="5",
    )
    start: Index | None = option(
        None,
        "In inference: the first predicted frame, counted from 0. The model gets those before it.",
        "start",
        default_text="as early as possible",
    )
    steps: Annotated[Count, Field(le=10**7)] | None = option(
        None,
        "In inference: how many steps to predict, also past the last stored frame.",
        "start",
        default_text="to the end",
    )
