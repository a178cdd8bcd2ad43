"""The steps of `hpc-train install-horovod`: check the tools, build, install and test."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from hpc_train.distributed.console import say
from hpc_train.distributed.spawn import mpirun_command
from hpc_train.install import source, toolchain, wheel
from hpc_train.util.errors import RunError

_TRIAL_SECONDS = 120
_SELFTEST = [sys.executable, "-m", "hpc_train.distributed.selftest"]


def install(archive: Path | None, *, with_mpi: bool, with_cuda: bool, rebuild: bool) -> None:
    if archive is not None:
        source.verified(archive)
    tools = toolchain.detect(with_mpi=with_mpi, with_cuda=with_cuda)
    say(
        f"Horovod {source.VERSION} for torch {tools.torch}, {tools.mpi or 'no MPI'}"
        f"{f', NCCL with CUDA {tools.cuda.version}' if tools.cuda else ''}."
    )
    if wheel.installed_version() == f"{source.VERSION}+{tools.key}" and not rebuild:
        say("That build is installed already.")
    else:
        built = None if rebuild else wheel.cached(tools)
        wheel.install(built or wheel.build(archive, tools))
        say(f"Installed{f' from the cache in {built.parent}' if built else ''}.")
    verdict = try_allreduce(with_mpi=with_mpi)
    if "Horovod" not in verdict:
        raise RunError(
            f"Horovod is installed but was not used ({verdict}). Run `hpc-train doctor`."
        )
    say(f"An allreduce works: {verdict}.")
    if with_mpi and not shutil.which("mpirun"):
        say("MPI was not tested, as there is no mpirun. Test it with `srun -n 2 hpc-train doctor`.")


def try_allreduce(*, with_mpi: bool) -> str:
    """Run the self-test on two local ranks, with Horovod's MPI or Gloo controller."""
    if with_mpi and shutil.which("mpirun"):
        return run_selftest([*mpirun_command(2), *_SELFTEST])
    launcher = [sys.executable, "-m", "horovod.runner.launch", "--gloo", "-np", "2"]
    return run_selftest([*launcher, "-H", "localhost:2", *_SELFTEST])


def try_without_horovod() -> str:
    script = (
        "from hpc_train.distributed.spawn import run_ranks; "
        f"raise SystemExit(run_ranks({_SELFTEST[1:]}, 2))"
    )
    return run_selftest([sys.executable, "-c", script], HPC_TRAIN_BACKEND="torch")


def run_selftest(command: list[str], **variables: str) -> str:
    """Return the self-test's verdict, or raise a RunError with the end of its output."""
    with subprocess.Popen(
        command,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as ranks:
        try:
            output = ranks.communicate(timeout=_TRIAL_SECONDS)[0]
        except subprocess.TimeoutExpired:
            ranks.terminate()
            raise RunError(f"A 2-rank allreduce did not end within {_TRIAL_SECONDS} s.") from None
    if ranks.returncode or "allreduce: " not in output:
        tail = "".join(f"\n    {line}" for line in output.strip().splitlines()[-8:])
        raise RunError(f"A 2-rank allreduce failed:{tail}")
    return output.partition("allreduce: ")[2].splitlines()[0].strip()
