"""Whether this process is one of a Slurm step's tasks, or has only inherited a task's variables.

A shell from `srun --pty` is task 0 of a step, and many sites make the shell of `salloc` one too.
Whatever is started from that shell gets the task's variables, so they cannot decide this alone.
"""

import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

# The title of a task's parent process names the step, and the batch script has a fixed file name.
_STEP_TITLE = re.compile(r"slurmstepd: \[\d+\.(\w+)")
_BATCH_SCRIPT = re.compile(r"/job\d+/slurm_script\b")


@cache  # The answer must not change when a parent exits.
def runs_alone(task_pid: int, *, after_pty: bool) -> bool:
    """True if the step's other tasks do not run this command.

    `task_pid` is the process that Slurm started. `after_pty` says that this step, or one from
    which it was started, has a terminal.
    """
    try:
        task = psutil.Process(task_pid)
        if _is_batch_script(task):  # sbatch hands on the variables of a step that it is called in.
            return True
        # An srun that is typed in a shell starts its tasks without a terminal.
        return after_pty and task.terminal() is not None and _was_typed(task)
    except (psutil.Error, OSError):  # A container may hide the task.
        return after_pty and psutil.Process().terminal() is not None


def _is_batch_script(task: psutil.Process) -> bool:
    with suppress(psutil.Error):  # Some sites hide other users' processes.
        if step := _STEP_TITLE.match(" ".join(psutil.Process(task.ppid()).cmdline())):
            return step[1] == "batch"
    # A script may also start itself with srun, which connects each task's input to a pipe.
    has_script_name = _BATCH_SCRIPT.search(" ".join(task.cmdline()[:3]))
    return bool(has_script_name) and not Path(f"/proc/{task.pid}/fd/0").is_fifo()


def _was_typed(task: psutil.Process) -> bool:
    """False for `srun --pty COMMAND`, where every task runs the command or its wrapper script."""
    if hasattr(sys, "ps1") or sys.flags.interactive:  # At Python's own prompt.
        return True
    if os.getpgrp() != os.getpgid(task.pid):  # A shell gives each typed command a new group.
        return True
    # `$(COMMAND)` stays in the shell's group. Such a shell was given no script and no command.
    return all(word.startswith("-") for word in task.cmdline()[1:])
