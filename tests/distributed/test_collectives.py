import sys

import pytest
from support import launcher, needs_horovod, run

pytestmark = needs_horovod

COLLECTIVES = """
import os, resource, sys, time, torch
from hpc_train import InputError
from hpc_train.distributed.host_memory import HostMemory
from hpc_train.distributed.world import connect

comm = connect()
rank = comm.rank
assert (comm.name, comm.size, comm.local_rank, len(comm.hosts)) == (sys.argv[1], 2, rank, 2)
kinds = [torch.float, torch.double, *([torch.half] if comm.supports_half else [])]
tensors = [torch.full((5,), rank + 1, dtype=kind) for kind in [*kinds, torch.float, torch.float]]
waits = [comm.start_sum_(tensor, f"early{n}") for n, tensor in enumerate(tensors[-2:])]
comm.sum_(*tensors[:-2])
for wait in waits:
    wait()
assert all((tensor == 3).all() for tensor in tensors)
def of_rank(number):
    values = torch.arange(24).view(2, 3, 2, 2) * number
    kinds = (torch.uint8, torch.bool, torch.bfloat16, torch.cfloat, torch.int16)
    last = values.float().contiguous(memory_format=torch.channels_last)
    odd = [last, values[:, 1].clone()[:, 0], values.sum(), torch.ones(0), torch.ones(1).expand(3)]
    return [*(values.to(kind) for kind in kinds), *odd]
mine = of_rank(rank)
comm.broadcast_(mine, root=1)
assert all(map(torch.equal, mine, of_rank(1)))
assert comm.allgather({"r": rank}) == [{"r": 0}, {"r": 1}]
assert comm.gather(rank) == [[0, 1], []][rank]
assert comm.on_root(lambda: rank + 7) == 7
assert (comm.any(rank == 1), comm.any(False)) == (True, False)
assert (comm.first(rank), comm.first(rank or None), comm.first(None)) == (0, 1, None)
hosts = comm.hosts
for comm.hosts, shares in ((hosts, True), (["a", "b"], True), (hosts, False)):
    if not shares:
        del os.memfd_create
    memory = HostMemory(13, comm)
    memory.bytes[rank:13:2] = 255 - rank
    memory.complete()
    assert memory.is_shared == shares and memory.bytes[:13].tolist() == [255, 254] * 6 + [255]
if comm.name == "Horovod (MPI)":  # Its thread sleeps while there is nothing to send.
    switches = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    time.sleep(0.4)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - switches < 40
if comm.supports_adasum:
    # Adasum adds orthogonal vectors, averages parallel ones, and ignores a zero.
    vectors = [torch.eye(2)[rank], torch.ones(2), torch.ones(2) * rank]
    comm.adasum_(*vectors)
    assert all(torch.allclose(vector, torch.ones(2)) for vector in vectors), vectors
try:
    with comm.checking():
        if rank == 1:
            raise InputError("only here")
except InputError as error:
    print(f"rank {rank} heard: {error}\\n", end="")
"""


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("mpirun", "Horovod (MPI)"),
        ("horovod-gloo", "Horovod (Gloo)"),
        ("torch", "torch.distributed"),
        ("mpi4py", "mpi4py"),
    ],
)
def test_collectives(tmp_path, name, backend):
    (tmp_path / "script.py").write_text(COLLECTIVES)
    output = run(*launcher(name, 2), sys.executable, "script.py", backend)
    assert "rank 0 heard: only here" in output and "rank 1 heard: only here" in output
