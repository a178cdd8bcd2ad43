"""The options of flow in time on meshes."""

from hpc_train.problems.mesh.options import MeshOptions
from hpc_train.problems.rollouts.options import RolloutOptions

NETWORK = "ModeNet"
DEFAULTS = {
    "model_name": NETWORK,
    "input_noise": 0.05,
    "error_gain": 0.0,
    "batch_size": 8,
    "optimizer": "muon",
    "beta_1": 0.95,
    "lr_scaling": "none",
}


class UnsteadyMeshOptions(MeshOptions, RolloutOptions):
    pass
