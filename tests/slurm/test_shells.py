"""Commands in the interactive shells of a real Slurm: which of them are ranks, and which not."""

import os
import pty
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support import ENVIRONMENT, PROGRAM, STARTED, flags, needs_horovod, needs_slurm, run, wait_for

from hpc_train import load_results

pytestmark = [needs_slurm, pytest.mark.usefixtures("cluster")]
slow = pytest.mark.slow

WHO = """\
import sys
from hpc_train.distributed.launch import detect_launch
launch = detect_launch()
with open(f"{sys.argv[1]}.seen", "a") as seen:
    print(launch.kind, launch.rank, launch.size, file=seen)
"""
ALONE = ["none 0 1"]
BASH = "bash --norc"


@pytest.fixture(autouse=True)
def _who(_in_a_scratch_folder):
    """`./who NAME` is a wrapper script. The program in it notes which rank it takes itself for."""
    Path("who.py").write_text(WHO)
    Path("who").write_text(f'#!/bin/sh\n{shlex.quote(sys.executable)} who.py "$1"\nexit\n')
    Path("who").chmod(0o755)


def seen():
    return {path.stem: sorted(path.read_text().splitlines()) for path in Path().glob("*.seen")}


def ranks(kind):
    return [f"{kind} 0 2", f"{kind} 1 2"]


def type_into(command, *lines):
    """Run `command` on a terminal, and type the lines once it has shown a prompt."""
    keyboard, terminal = pty.openpty()
    process = subprocess.Popen(
        ["setsid", "--ctty", *shlex.split(command)],
        env=ENVIRONMENT | {"PS1": ">>> ", "HISTFILE": os.devnull, "HOME": os.getcwd()},
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
    )
    STARTED.append(process)
    os.set_blocking(keyboard, False)
    with open(keyboard, "r+b", buffering=0) as screen, open(terminal, "rb"):
        shown = bytearray()

        def has_shown(text):
            shown.extend(screen.read(4096) or b"")
            return text in shown

        if lines:
            wait_for(lambda: has_shown(b">>> "))
            screen.write("".join(f"{line}\n" for line in lines).encode())
        wait_for(lambda: has_shown(b"") and process.poll() is not None, 180)
    assert process.returncode == 0, shown.decode()


@pytest.mark.parametrize(
    "shell",
    [
        f"srun -n 2 --mpi=pmi2 --pty {BASH}",
        pytest.param(f"srun -n 2 --mpi=pmix --pty {BASH}", marks=slow),
        pytest.param(f"srun -n 2 --pty sh -c '{BASH}; exit'", marks=slow),
        # What salloc runs where the site sets use_interactive_step.
        pytest.param(f"salloc -n 2 srun --interactive --preserve-env --pty {BASH}", marks=slow),
    ],
)
def test_srun_in_a_shell_gives_ranks_and_a_typed_command_is_alone(shell):
    Path("Makefile").write_text("all:\n\t./who make\n")
    commands = [
        f"{shlex.quote(sys.executable)} who.py typed",
        "./who script",
        "make",
        "echo | ./who pipe | cat",
        "setsid --wait ./who detached",
        f"srun --overlap --mpi=pmix {shlex.quote(sys.executable)} who.py srun",
        "srun --overlap --mpi=none ./who wrapped",
    ]
    type_into(shell, "; ".join([*commands, "exit"]))
    found = seen()
    assert (found.pop("srun"), found.pop("wrapped")) == (ranks("mpi"), ranks("srun"))
    assert len(found) == 5 and all(len(lines) == 1 for lines in found.values())
    assert {lines[0].split(maxsplit=1)[1] for lines in found.values()} == {"0 1"}


@slow
def test_a_substituted_command_and_pythons_prompt_are_alone():
    type_into(f"srun -n 2 --pty {BASH}", "echo $(./who substituted); exit")
    python = shlex.quote(sys.executable)
    typed = "import sys; sys.argv.append('prompt'); import who; exit()"
    type_into(f"srun -n 2 --pty {python}", typed)
    assert seen() == {"substituted": ALONE, "prompt": ALONE}


@slow
def test_a_command_that_is_given_a_terminal_still_runs_on_every_rank():
    # Task 0 waits for the other, because Slurm ends a step once the terminal's task has ended.
    wait = 'until [ "$(wc -l <pty.seen)" = 2 ]; do sleep 0.1; done'
    type_into(f"srun -n 2 --pty sh -c './who pty; {wait}'")
    assert seen() == {"pty": ranks("srun")}


@slow
def test_a_batch_script_does_not_take_the_place_of_the_task_that_submitted_it():
    submit = "[ $SLURM_PROCID = 1 ] || sbatch -n 2 --wrap './who batch; srun --mpi=pmix ./who step'"
    run("srun", "-n", 2, "--mpi=pmi2", "sh", "-c", submit)
    wait_for(lambda: len(seen().get("step", ())) == 2)
    assert seen() == {"batch": ALONE, "step": ranks("mpi")}


def test_a_batch_script_that_starts_itself_gets_ranks_also_on_an_older_slurm():
    Path("job.sh").write_text(
        '#!/bin/bash\n[ "$1" ] && exec env -u SLURM_MPI_TYPE ./who "$1"\n'
        'for plugin in none pmix pmi2; do srun --mpi=$plugin "$0" $plugin; done\n'
    )
    run("sbatch", "-n", 2, "job.sh")
    wait_for(lambda: len(seen().get("pmi2", ())) == 2)
    assert seen() == {"none": ranks("srun"), "pmix": ranks("mpi"), "pmi2": ranks("mpi")}


@slow
@needs_horovod
@pytest.mark.parametrize("plugin", ["pmix", "pmi2"])
def test_training_from_a_shell(tiny, plugin):
    train = shlex.join(map(str, [*PROGRAM, "train", *flags(data_dir=tiny, n_epochs=1)]))
    commands = [
        f"srun --overlap --mpi=pmix {train} --run_dir step",
        f"{train} --run_dir typed",
        f"{train} --run_dir own --ranks 2",
    ]
    type_into(f"srun -n 2 --mpi={plugin} --pty {BASH}", " && ".join(commands) + "; exit")
    sizes = [load_results(folder).sizes["rank"] for folder in ("step", "typed", "own")]
    assert sizes == [2, 1, 2]


def test_a_pmix_step_keeps_its_files_in_its_own_cluster():
    # In /tmp, the folder of another cluster's step with the same number would make it fail.
    run("srun", "--mpi=pmix", "sh", "-c", 'test -d "$LOCAL_CLUSTER_DIR"/tmp/spmix_appdir_*')
