import pytest

from hpc_train.distributed.launch import Launch, detect_launch
from hpc_train.distributed.torch_backend import first_host

BATCH = {"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}
STEP = BATCH | {"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NUM_NODES": "2"}
MPIRUN = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "8"}
MPICH = {"PMI_RANK": "1", "PMI_SIZE": "2", "MPI_LOCALNRANKS": "2"}
PMIX = {"PMIX_RANK": "3", "SLURM_MPI_TYPE": "pmix"}
OUTER_STEP = {"PMI_RANK": "0", "PMI_SIZE": "2"}  # Of the shell in which srun was typed.


@pytest.mark.parametrize(
    ("environment", "launch"),
    [
        ({}, Launch()),
        (BATCH, Launch()),
        (STEP, Launch("srun", 3, 4, False)),
        (STEP | PMIX | {"SLURM_STEP_NUM_NODES": "1"}, Launch("mpi", 3, 4, True)),
        (STEP | {"SLURM_MPI_TYPE": "cray_shasta"}, Launch("mpi", 3, 4, False)),
        (STEP | OUTER_STEP, Launch("srun", 3, 4, False)),
        (STEP | OUTER_STEP | PMIX, Launch("mpi", 3, 4, False)),
        (STEP | MPICH, Launch("mpi", 1, 2, True)),
        ({"PMI_RANK": "1", "PMI_SIZE": "2"}, Launch("mpi", 1, 2, False)),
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
