"""The options of flow in time on grids."""

from hpc_train.config.groups import option
from hpc_train.datasets.options import GridOptions
from hpc_train.models.options import NetworkOptions
from hpc_train.problems.mirroring import MirrorOptions
from hpc_train.problems.rollouts.options import RolloutOptions


class UnsteadyOptions(MirrorOptions, GridOptions, RolloutOptions, NetworkOptions):
    title = RolloutOptions.title

    anchor: bool | None = option(
        None,
        "Each step also sees the frame that its rollout started from, so that long rollouts drift "
        "less.",
        "model",
        default_text="on for a flow with walls",
    )
