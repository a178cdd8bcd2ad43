"""From a job file to queued jobs. Mistakes that are quick to find are refused before queueing."""

import re
import shutil
import sys
from pathlib import Path

from hpc_train.config.jobfile import read_yaml, write_yaml
from hpc_train.distributed.console import say
from hpc_train.distributed.slurm_client import is_other_cluster
from hpc_train.problems.registry import problem_for, problem_of_run
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import read_status
from hpc_train.runs import trust
from hpc_train.runs.defaults import (
    refuse_keeping_the_worst,
    run_dir_of,
    unused_warnings,
    with_defaults,
)
from hpc_train.runs.options import Options
from hpc_train.runs.resume import for_training
from hpc_train.slurm import queue
from hpc_train.slurm.record import Record, progress
from hpc_train.slurm.script import Plan, Role, render, script_path
from hpc_train.slurm.settings import Resources, Site, refuse_control_characters
from hpc_train.util.atomic import make_folder, refuse_backslash, write_atomic
from hpc_train.util.errors import InputError
from hpc_train.util.lock import is_held

_GPUS_PER_TASK = re.compile(r"--gpus-per-task|--tres-per-task.*gpu")


def make_plan(options: Options, wanted: Resources, site: Site) -> Plan:
    ranks = wanted.ntasks or options.ranks or wanted.nodes * (wanted.gpus or 1)
    if ranks < wanted.nodes:
        raise InputError(f"slurm: {ranks} tasks cannot occupy {wanted.nodes} nodes. Raise ntasks.")
    if wanted.gpus and ranks > wanted.gpus * wanted.nodes:
        raise InputError(f"slurm: {ranks} tasks need a GPU each. Lower ntasks, or ask for more.")
    shares_nodes = wanted.launcher == "mpirun" and 1 < wanted.nodes < ranks
    if shares_nodes and any(map(_GPUS_PER_TASK.match, wanted.extra_flags)):
        raise InputError(
            "slurm: mpirun starts one Slurm task per node, so a node's ranks would all share that "
            "task's GPU. Ask for the GPUs with gpus_per_node, or use `launcher: srun`."
        )
    paths = RunPaths(run_dir_of(options, ranks))
    if options.inference_mode and options.state_file_dir and options.run_dir is None:
        paths = RunPaths.containing(options.state_file_dir)
    refuse_backslash(paths.root)
    trust.guard(paths.root, options)
    values = options.given() | {"run_dir": str(paths.root)}
    for name in ("ranks", "trust_code"):  # The script passes these on.
        values.pop(name, None)
    python, work_dir = site.python or sys.executable, Path.cwd()
    for name, value in {**values, "the working directory": work_dir, "python": python}.items():
        refuse_control_characters(str(value), name)

    jobs: dict[Role, list[str]] = {}
    if wanted.generate:
        given = wanted.generate.model_dump(exclude_none=True, exclude={"time"})
        words = [word for name, value in given.items() for word in (f"--{name}", str(value))]
        jobs["generate"] = ["generate", str(options.data_dir), *words]
    job = ["train", str(paths.slurm / "job.yaml")]
    jobs["infer" if options.inference_mode else "train"] = job
    if wanted.infer and not options.inference_mode:
        jobs["infer"] = ["infer", str(paths.root), "--device", options.device]
    filled = {"ntasks": ranks, "job_name": wanted.job_name or paths.root.name}
    return Plan(paths, wanted.model_copy(update=filled), site, python, work_dir, jobs, values)


def submit(plan: Plan, options: Options) -> None:
    paths = plan.paths
    queue.require_sbatch("see the script with --dry_run")
    _refuse_if_in_use(paths)
    _check_run(plan, options)
    is_new = not paths.root.exists()
    record = Record(progress=progress(paths))
    try:
        make_folder(paths.slurm)  # Slurm does not create a log's folder.
        write_yaml(paths.slurm / "job.yaml", plan.options)
        paths.stop.unlink(missing_ok=True)
        after = None
        for role in plan.arguments:
            write_atomic(script_path(paths, role), render(plan, role))
            after = f"afterok:{record.submit(paths, role, after)}"
    except InputError:
        record.cancel()
        if is_new:
            shutil.rmtree(paths.root, ignore_errors=True)
        raise
    announce(record, paths)


def announce(record: Record, paths: RunPaths) -> None:
    where = f" on cluster {record.cluster}" if is_other_cluster(record.cluster) else ""
    for role, job in record.jobs.items():
        say(f"Submitted job {job}{where}: {script_path(paths, role)}")


def _refuse_if_in_use(paths: RunPaths) -> None:
    try:
        queued = Record.read(paths).queued()
    except queue.OtherClusterError as error:  # The folder may have been copied from another site.
        say(f"Warning: {error} They are taken to have ended.")
        queued = {}
    # A completing job has ended or was cancelled. The lock keeps a new one from overlapping it.
    if live := [job for job, entry in queued.items() if entry.state != "COMPLETING"]:
        raise InputError(
            f"Job {live[0]} is already queued for {paths.root}. End it with `hpc-train stop`, or "
            "choose another run_dir."
        )
    if not queued and is_held(paths.lock):
        raise InputError(f"{paths.root} is in use. End that with `hpc-train stop` first.")


def _check_run(plan: Plan, options: Options) -> None:
    """Refuse now what the job would refuse only after its wait in the queue."""
    paths = plan.paths
    if options.inference_mode:
        if not (source := RunPaths.containing(options.state_file_dir or paths.root).root).is_dir():
            raise InputError(f"The run folder {source} does not exist.")
        return
    given, stored = options, None
    if read_status(paths.status).get("checkpoint") and paths.config.is_file():
        stored = read_yaml(paths.config)
        options = for_training(options, stored, paths.root)
    else:
        refuse_keeping_the_worst(options)
    problem = problem_of_run(paths.root) if stored else problem_for(options)
    resolved = with_defaults(options, 1, problem)  # Refuses what cannot work together.
    if "generate" not in plan.arguments:
        if stored:
            problem.require_data(options)
        else:
            resolved = resolved.model_copy(update=problem.preview(options).options)
    for line in unused_warnings(given, resolved, stored, problem):
        say(line)
