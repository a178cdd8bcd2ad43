"""The commands for getting started: `demo`, `doctor` and `install-horovod`."""

import shlex
from pathlib import Path

import click

from hpc_train.cli.options import PATH, option
from hpc_train.distributed.console import say
from hpc_train.distributed.launch import detect_launch, usable_cores
from hpc_train.distributed.spawn import run_ranks
from hpc_train.util.errors import InputError


@click.command(context_settings={"show_default": True})
@click.argument("folder", metavar="[DIR]", default="demo", type=PATH)
@option("--flows", type=click.IntRange(min=8), default=128, help="Training flows to simulate.")
@option("--seconds", type=click.IntRange(min=1), default=45, help="How long to train.")
def demo(folder: Path, flows: int, seconds: int) -> int:
    """Generate a small set, train on it, and write the report.

    All of these go into DIR, which is `demo` by default.
    """
    if detect_launch().size > 1:
        raise InputError("The demo starts its own ranks. Run it without a launcher.")
    folder = folder.absolute()
    data, run = folder / "data", folder / "run"
    held_out = max(1, flows // 12)
    counts = ["--train", flows, "--val", held_out, "--test", held_out]
    commands: list[list[object]] = [
        ["generate", data, *counts, "--reynolds", 12],
        ["train", "--data_dir", data, "--run_dir", run, "--time_budget", seconds],
        ["infer", run, "--data_dir", data],
    ]
    ranks = min(2, len(usable_cores()))
    for command in commands:
        words = [str(word) for word in command]
        say(f"\n$ hpc-train {shlex.join(words)} --ranks {ranks}")
        if status := run_ranks(["-m", "hpc_train", *words], ranks):
            return status

    from hpc_train.report.writing import write_report

    page = folder / "report.html"
    say(f"\n$ hpc-train {shlex.join(['report', str(run), '--out', str(page)])}")
    write_report([run], page)
    return 0


@click.command()
def doctor() -> int:
    """Check the installation, and name the remedy for each fault."""
    from hpc_train.install.doctor import examine

    return 1 if examine() else 0


@click.command("install-horovod")
@option("--source", type=PATH, help="Build offline, from this copy of horovod-0.28.1.tar.gz.")
@option("--no_mpi", is_flag=True, help="Build the Gloo controller alone.")
@option("--no_cuda", is_flag=True, help="Build without CUDA and NCCL, even if a toolkit is found.")
@option("--rebuild", is_flag=True, help="Build even if a wheel is cached.")
def install_horovod(source: Path | None, no_mpi: bool, no_cuda: bool, rebuild: bool) -> None:
    """Build Horovod for this torch and MPI, install it and test it."""
    from hpc_train.install.horovod import install

    install(source, with_mpi=not no_mpi, with_cuda=not no_cuda, rebuild=rebuild)
