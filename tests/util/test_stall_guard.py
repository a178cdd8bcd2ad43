import inspect
import queue

import pytest

from hpc_train.distributed.horovod_backend import HorovodCommunicator
from hpc_train.distributed.mpi_backend import MpiCommunicator
from hpc_train.distributed.torch_backend import TorchCommunicator
from hpc_train.util import stall_guard
from hpc_train.util.errors import PeerLostError


@pytest.mark.parametrize("backend", [None, HorovodCommunicator, MpiCommunicator, TorchCommunicator])
def test_only_a_stall_inside_a_backend_is_blamed_on_another_rank(backend, monkeypatch):
    monkeypatch.setattr(stall_guard, "_TICK_SECONDS", 0.01)
    monkeypatch.setattr(stall_guard, "_GRACE_SECONDS", 0.01)
    module = vars(inspect.getmodule(backend)) if backend else {}
    # The file's name must play no part.
    wait = eval(compile("lambda reports: reports.get()", "users_backend.py", "eval"), module)
    reports = queue.SimpleQueue()
    with stall_guard.stall_guard(0.3, reports.put):
        error = wait(reports)
    assert isinstance(error, PeerLostError) == bool(backend)
    assert backend or "users_backend.py, line 1, in <lambda>" in str(error)
