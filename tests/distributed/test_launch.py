import pytest

from hpc_train.distributed.launch import Launch, detect_launch
from hpc_train.distributed.torch_backend import first_host

BATCH = {"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}
STEP = BATCH | {"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NUM_NODES": "2"}
MPIRUN = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "8"}


@pytest.mark.parametrize(
    ("environment", "launch"),
    [
        ({}, Launch()),
        (BATCH, Launch()),
        (STEP | {"SLURM_PTY_PORT": "1"}, Launch()),
        (STEP, Launch("srun", 3, 4, False)),
        (STEP | {"PMIX_RANK": "3", "SLURM_STEP_NUM_NODES": "1"}, Launch("mpi", 3, 4, True)),
        (STEP | MPIRUN, Launch("mpi", 1, 8, False)),
        (MPIRUN | {"OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, Launch("mpi", 1, 8, True)),
        (STEP | {"RANK": "5", "WORLD_SIZE": "6"}, Launch("torchrun", 5, 6, False)),
    ],
)
def test_the_innermost_launcher_counts(environment, launch):
    assert detect_launch(environment) == launch


@pytest.mark.parametrize(
    ("nodes", "host"), [("a1,a2", "a1"), ("gpu[03-07,11],c1", "gpu03"), ("r[1-2]n[8,9]", "r1n8")]
)
def test_the_first_host_of_a_slurm_list(nodes, host):
    assert first_host(nodes) == host
