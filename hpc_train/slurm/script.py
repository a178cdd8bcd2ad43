"""The one place that writes batch scripts. Users' text is quoted for the shell or for sbatch."""

import math
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from hpc_train.config.search_path import is_working_directory_unsafe
from hpc_train.distributed import mailbox
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runs import trust
from hpc_train.slurm.settings import Resources, Site

# Every script that this program writes has this line, by which `requeue` recognises it.
MARK = "# How this job ended, for `hpc-train submit --wait`: there may be no sacct to ask."
Role = Literal["generate", "train", "infer"]  # A study's jobs are `members` and `summary`.

_REQUEUEING = """\
# Slurm requeues a pre-empted job by itself, so the bound is kept here too.
if ((${{SLURM_RESTART_COUNT:-0}} > {most})); then
    echo "The job has been requeued more than {most} times. Submit it again to continue." >&2
    exit 1
fi

# Launchers die of a signal rather than pass it on, so it goes to the ranks through a file.
trap 'echo SIGTERM >"$HPC_TRAIN_MAILBOX.stop"' TERM
trap 'echo SIGUSR1 >"$HPC_TRAIN_MAILBOX.stop"' USR1
{command} &
launcher=$!
# A trap ends `wait` early.
while kill -0 $launcher 2>/dev/null; do wait $launcher; done
wait $launcher

# If the run is unfinished and has made progress, this queues the job again.
"${{hpc_train[@]}}" requeue {run} --status $? --max_requeues {most}{chain}
"""
_HOROVOD_HOSTS = """\
# horovodrun does not read Slurm's allocation.
hosts=localhost:$SLURM_NTASKS
if ((SLURM_JOB_NUM_NODES > 1)); then
    hosts=$(srun printenv SLURMD_NODENAME | sort | uniq -c | awk '{print $2 ":" $1}' | paste -sd,)
fi
"""


@dataclass(frozen=True)
class Plan:
    """Everything that goes into the scripts and the job file of one submission."""

    paths: RunPaths
    resources: Resources  # With `ntasks` and `job_name` filled in.
    site: Site
    python: str
    work_dir: Path
    arguments: dict[Role, list[str]]  # hpc-train's arguments for each job, in the jobs' order.
    options: dict[str, Any]  # For `slurm/job.yaml`, which the jobs read.


def script_path(paths: RunPaths, role: str) -> Path:
    return paths.slurm / f"{role}.sbatch"


def mailbox_path(paths: RunPaths, role: str, job: str) -> Path:
    """One per job, so that a refused duplicate does not leave messages for the running job."""
    return paths.slurm / f"{role}-{job}"


def _sbatch_options(plan: Plan, role: str) -> dict[str, str | None]:
    """The sbatch options that the settings give; None for one that takes no value."""
    wanted = plan.resources
    own_time = wanted.generate.time if role == "generate" and wanted.generate else None
    per_node = math.ceil((wanted.ntasks or 1) / wanted.nodes)
    values = {
        "job-name": wanted.job_name if role == "train" else f"{wanted.job_name}-{role}",
        "nodes": wanted.nodes,
        "ntasks": wanted.ntasks,
        # Slurm would otherwise fill the first nodes, with more ranks than they have GPUs.
        "ntasks-per-node": per_node if wanted.nodes > 1 else None,
        "cpus-per-task": wanted.cpus_per_task,
        "gpus-per-node": wanted.gpus_per_node if wanted.gpus else None,
        "time": own_time or wanted.time,
        "partition": wanted.partition,
        "account": wanted.account,
        "mem": wanted.mem,
        "output": f"{str(plan.paths.slurm).replace('%', '%%')}/{role}-%j.out",
        "open-mode": "append",
    }
    chosen: dict[str, str | None] = {k: str(v) for k, v in values.items() if v is not None}
    return chosen | {"requeue" if wanted.requeue else "no-requeue": None}


def render(plan: Plan, role: Role) -> str:
    command = f'{_launcher(plan)} \\\n    "${{hpc_train[@]}}" {shlex.join(plan.arguments[role])}'
    if role == "train":
        command = _requeueing(plan, command, shlex.quote(str(plan.paths.root)))
    return _script(plan, role, _sbatch_options(plan, role), command)


def render_array(plan: Plan, prefix: str, numbers: list[int], limit: int) -> str:
    """One task for each of a study's members, whose folders are `prefix` and a number."""
    wanted = set(numbers)
    firsts = [number for number in numbers if number - 1 not in wanted]
    lasts = [number for number in numbers if number + 1 not in wanted]
    tasks = ",".join(f"{a}-{b}" if a < b else f"{a}" for a, b in zip(firsts, lasts, strict=True))
    own = _sbatch_options(plan, "members") | {"array": f"{tasks}%{limit}"}
    own["output"] = str(own["output"]).removesuffix("%j.out") + "%A_%a.out"
    study = shlex.quote(str(plan.paths.root))
    command = (
        f'member={study}/{prefix}_$(printf %03d "$SLURM_ARRAY_TASK_ID")\n'
        f'"${{hpc_train[@]}}" study work {study} "$SLURM_ARRAY_TASK_ID" -- \\\n'
        f"    {_launcher(plan)}"
    )
    return _script(plan, "members", own, _requeueing(plan, command, '"$member"'))


def render_summary(plan: Plan) -> str:
    command = f'"${{hpc_train[@]}}" study summary {shlex.quote(str(plan.paths.root))} --last'
    return _script(plan, "summary", _sbatch_options(plan, "summary"), command)


def render_campaign_job(plan: Plan, role: str) -> str:
    """A campaign's `choose`, `solve` or `train`. The array's tasks are given when it is queued."""
    own = _sbatch_options(plan, role)
    if role == "solve":
        own["output"] = str(own["output"]).removesuffix("%j.out") + "%A_%a.out"
    # With exec, Slurm's signals reach the program, which has to note why the job ends.
    command = f'exec "${{hpc_train[@]}}" study job {role} {shlex.quote(str(plan.paths.root))}'
    if role == "train":
        command += f" -- \\\n    {_launcher(plan)}"
    return _script(plan, role, own, command)


def _requeueing(plan: Plan, command: str, run: str) -> str:
    wanted = plan.resources
    chain = "" if wanted.requeue else " --chain"
    return _REQUEUEING.format(command=command, run=run, most=wanted.max_requeues, chain=chain)


def _script(plan: Plan, role: str, own: dict[str, str | None], command: str) -> str:
    wanted, site = plan.resources, plan.site
    directives = [
        f"--{name}" if value is None else f"--{name}={_for_sbatch(value)}"
        for name, value in own.items()
    ]
    directives += map(_extra_flag, wanted.extra_flags)
    variables = {"OMP_NUM_THREADS": str(wanted.cpus_per_task), **site.environment}
    if granted := trust.granted():
        variables[trust.VARIABLE] = " ".join(sorted(granted))
    if is_working_directory_unsafe():
        variables["PYTHONSAFEPATH"] = "1"
    environment = [
        "# After `sbatch --export=NONE`, srun would not pass the job's variables to the ranks.",
        "export SLURM_EXPORT_ENV=ALL SRUN_EXPORT_ENV=ALL",
        *(f"module load {shlex.join(name.split())} || exit 1" for name in site.modules),
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        *(code.rstrip() for code in site.setup),
        f"cd {shlex.quote(str(plan.work_dir))} || exit 1",
        f"hpc_train=({shlex.quote(plan.python)} -m hpc_train)",
    ]
    box = mailbox_path(plan.paths, role, "")
    shell = "#!/bin/bash -l" if site.modules else "#!/bin/bash"  # Only a login shell has `module`.
    blocks = [
        "\n".join([shell, *(f"#SBATCH {directive}" for directive in directives)]),
        f"{MARK}\nexport {mailbox.VARIABLE}={shlex.quote(str(box))}$SLURM_JOB_ID\n"
        'rm -f "$HPC_TRAIN_MAILBOX".{stop,refused,status}\n'
        "trap 'echo $? >\"$HPC_TRAIN_MAILBOX.status\"' EXIT",
        "\n".join(environment),
        *([_HOROVOD_HOSTS] if wanted.launcher == "horovodrun" and role != "summary" else []),
        command,
    ]
    return "\n\n".join(block.rstrip() for block in blocks) + "\n"


def _launcher(plan: Plan) -> str:
    wanted = plan.resources
    extra = [word for flag in wanted.launcher_flags for word in flag.split(maxsplit=1)]
    if wanted.launcher == "srun":
        plugin = [f"--mpi={wanted.srun_mpi}"] if wanted.srun_mpi else []
        # From 22.05 to 23.02, srun does not inherit --cpus-per-task.
        own = ["--kill-on-bad-exit=1", f"--cpus-per-task={wanted.cpus_per_task}"]
        srun = [plan.python, "-m", "hpc_train", "srun"]
        return shlex.join([*srun, *plugin, *own, *extra, "--"])
    words = {
        "mpirun": f"mpirun -np {wanted.ntasks} --bind-to none",
        "horovodrun": f"{shlex.quote(plan.python)} -m horovod.runner.launch "
        f'-np {wanted.ntasks} -H "$hosts"',
    }[wanted.launcher]
    return " ".join([words, *map(shlex.quote, extra)])


def _for_sbatch(value: str) -> str:
    """#SBATCH lines are not shell: nothing expands, but a backslash escapes even within quotes."""
    if re.fullmatch(r"[\w@%+=:,./-]+", value):
        return value
    return '"' + re.sub(r'([\\"])', r"\\\1", value) + '"'


def _extra_flag(flag: str) -> str:
    name, *rest = re.split("([= ])", flag, maxsplit=1)
    return f"{name}{rest[0]}{_for_sbatch(rest[1].strip())}" if rest else name
