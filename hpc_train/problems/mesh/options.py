"""The options of steady flow on meshes."""

from hpc_train.config.groups import option
from hpc_train.config.values import Count
from hpc_train.datasets.options import FieldOptions
from hpc_train.models.options import ModelOptions
from hpc_train.problems.options import ProblemOptions

BUILT_IN_NETWORK = "MeshNet"


class MeshOptions(FieldOptions, ModelOptions, ProblemOptions):
    title = "Meshes"

    # Runs of other kinds store these too, so a default here could never change.
    sample_points: Count | None = option(
        None, "Points that a training sample draws from its case.", "model", default_text="256"
    )
    sample_faces: Count | None = option(
        None, "Wall faces that it draws.", "model", default_text="64"
    )
    no_slip: bool | None = option(
        None, "Make the velocity exactly 0 on walls.", "model", default_text="unless walls move"
    )
