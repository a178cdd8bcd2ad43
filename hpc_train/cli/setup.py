"""The commands that complete and diagnose an installation."""

from pathlib import Path

import click

from hpc_train.cli.options import PATH, option
from hpc_train.distributed.console import say


@click.command()
def doctor() -> int:
    """Check the installation, and name the remedy for each fault."""
    from hpc_train.install.doctor import examine

    faults = 0
    for finding in examine():
        mark = "FAULT" if finding.is_fault else "note" if finding.remedy else "ok"
        say(f"{mark:5}  {finding.subject:12} {finding.text}")
        if finding.remedy:
            say(f"{'':20}-> {finding.remedy}")
        faults += finding.is_fault
    say(f"Faults: {faults}.")
    return 1 if faults else 0


@click.command("install-horovod")
@option("--source", type=PATH, help="Build offline, from this copy of horovod-0.28.1.tar.gz.")
@option("--no_mpi", is_flag=True, help="Build the Gloo controller alone.")
@option("--no_cuda", is_flag=True, help="Build without CUDA and NCCL, even if a toolkit is found.")
@option("--rebuild", is_flag=True, help="Build even if a wheel is cached.")
def install_horovod(source: Path | None, no_mpi: bool, no_cuda: bool, rebuild: bool) -> None:
    """Build Horovod for this torch and MPI, install it and test it."""
    from hpc_train.install.horovod import install

    install(source, with_mpi=not no_mpi, with_cuda=not no_cuda, rebuild=rebuild)
