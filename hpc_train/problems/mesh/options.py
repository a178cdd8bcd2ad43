"""The options of steady flow on meshes."""

from hpc_train.config.groups import option
from hpc_train.config.values import Count
from hpc_train.datasets.options import FieldOptions
from hpc_train.models.options import ModelOptions
from hpc_train.problems.options import ProblemOptions

BUILT_IN_NETWORK = "MeshNet"


class MeshOptions(FieldOptions, ModelOptions, ProblemOptions):
    title = "Meshes"

    sample_points: Count = option(
        256, "Points that a training sample draws from its case.", "model"
    )
    sample_faces: Count = option(64, "Wall faces that it draws.", "model")
    no_slip: bool | None = option(
        None, "Make the velocity exactly 0 on walls.", "model", default_text="unless walls move"
    )
