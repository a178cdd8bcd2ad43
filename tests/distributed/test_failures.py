import sys

import pytest
from support import PROGRAM, cli, launcher, needs_horovod, run, status

pytestmark = needs_horovod

FAILING = """
import sys
from hpc_train import get_trainer
from hpc_train.problems.steady.task import FlowTask

trainer = get_trainer("AMR_Net")(data_dir=sys.argv[1], run_dir="run", n_epochs=10**6)
trainer.step(0)
if trainer.rank == 1:
    FlowTask.augment = lambda *_: 1 / 0
trainer.fit()
"""


@pytest.mark.parametrize(
    "name", ["mpirun", "horovod-gloo", "torch", pytest.param("horovod-mpi", marks=pytest.mark.slow)]
)
def test_one_ranks_error_ends_them_all(tiny, tmp_path, name):
    (tmp_path / "script.py").write_text(FAILING)
    output = run(*launcher(name, 2), sys.executable, "script.py", tiny, status=None)
    assert "Unexpected error on rank 1" in output and output.count("Traceback") <= 2
    record = status(tmp_path / "run")
    assert record["state"] == "failed"
    assert record["reason"] == "rank 1: ZeroDivisionError: division by zero"


@pytest.mark.parametrize("ranks", [2, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("fault", ["shot", "option"])
def test_a_refusal_is_one_message_and_status_2_on_every_rank(data, tmp_path, fault, ranks):
    (data / "train/shot000012.h5").write_bytes(b"")  # The last rank's to read.
    extra, message = {
        "shot": ([], "shot000012.h5 cannot be read"),
        "option": (["--n_epoch", 1], "Did you mean '--n_epochs'"),
    }[fault]
    wrapper = ["sh", "-c", '"$@"; echo "status $?"', "-"]
    output = run(*launcher("mpirun", ranks), *wrapper, *PROGRAM, "train", *extra)
    assert output.count(message) == 1 and output.count("status 2") == ranks
    assert "Traceback" not in output and not (tmp_path / "runs").exists()


@pytest.mark.parametrize("backend", ["", "torch"])
def test_ranks_passes_a_refusal_on(backend):
    output = cli("train", "--ranks", 2, status=2, env={"HPC_TRAIN_BACKEND": backend})
    lines = [line for line in output.splitlines() if "torch.distributed" not in line]
    assert len(lines) == 1 and "does not exist" in lines[0]


@pytest.mark.slow
def test_adasum_is_refused_where_it_cannot_work(tiny):
    command = ["train", "--data_dir", tiny, "--use_adasum"]
    assert "power of two of ranks, not 3" in cli(*command, "--ranks", 3, status=2)
    assert "needs Horovod with MPI" in cli(*command, under=launcher("torch", 2), status=2)
