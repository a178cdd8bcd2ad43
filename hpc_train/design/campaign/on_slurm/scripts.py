"""The resources and the batch script of each of a campaign's three kinds of job."""

import math
import re
from dataclasses import replace

from hpc_train.design.solving import SolverSettings
from hpc_train.runfiles.campaign import Campaign
from hpc_train.runs.options import parse_options
from hpc_train.slurm import script
from hpc_train.slurm.settings import Resources, Site, without_hardware
from hpc_train.slurm.submission import make_plan
from hpc_train.util.errors import InputError

_SPARE_MINUTES = 10  # Beyond the solver's timeout: for preparing its case, and reading its results.
_LAUNCHER = re.compile(r"\b(srun|mpirun|mpiexec)\b")


def scripts(campaign: Campaign, wanted: Resources, site: Site) -> dict[str, str]:
    """By role."""
    if wanted.generate:
        raise InputError("slurm: a campaign makes its own data. Leave `generate` out.")
    own = {"run_dir": campaign.root, "ranks": campaign.ranks}
    training = wanted.model_copy(update={"ntasks": campaign.ranks})
    plan = make_plan(parse_options(campaign.options | own), training, site)
    settings = SolverSettings.parse(campaign.solver)
    solving = _for_solving(plan.resources, settings)
    choosing = _for_choosing(plan.resources, solving, settings)
    roles = {"choose": choosing, "solve": solving, "train": plan.resources}
    return {
        role: script.render_campaign_job(replace(plan, resources=resources), role)
        for role, resources in roles.items()
    }


def prepares_on_ranks(settings: SolverSettings) -> bool:
    """Whether one `prepare` takes all of a job's tasks."""
    return bool(_LAUNCHER.search(" ".join(settings.prepare or ())))


def _for_solving(training: Resources, settings: SolverSettings) -> Resources:
    """It shares the training's account, partition and flags, and none of its hardware."""
    minutes = settings.timeout and str(math.ceil(settings.timeout / 60) + _SPARE_MINUTES)
    shared = {name: getattr(training, name) for name in ("account", "partition", "job_name")}
    base = Resources(
        **shared,
        time=minutes or training.time,
        requeue=training.requeue,
        extra_flags=without_hardware(training.extra_flags),
    )
    stated = _with_section(base, training, "solver")
    ranks = stated.ntasks or max(settings.cores, stated.nodes)
    if ranks < settings.cores and ranks * stated.cpus_per_task < settings.cores:
        raise InputError(
            f"solver: `run` starts {settings.cores} ranks, and its job would have {ranks} tasks. "
            "Raise ntasks under `slurm: solver`."
        )
    return _checked(stated.model_copy(update={"ntasks": ranks}), "solver")


def _for_choosing(training: Resources, solving: Resources, settings: SolverSettings) -> Resources:
    """It prepares cases where the solver runs, on one node, and goes on after a time limit."""
    changes: dict[str, object] = {"time": training.time or solving.time}
    if not prepares_on_ranks(settings):
        tasks = math.ceil((solving.ntasks or 1) / solving.nodes)
        changes |= {"nodes": 1, "ntasks": tasks, "gpus_per_node": None}
    return _checked(_with_section(solving.model_copy(update=changes), training, "choose"), "choose")


def _with_section(base: Resources, training: Resources, name: str) -> Resources:
    section = getattr(training, name)
    stated = section.model_dump(exclude_unset=True) if section else {}
    flags = (*base.extra_flags, *stated.get("extra_flags", ()))
    return base.model_copy(update=stated | {"extra_flags": flags})


def _checked(wanted: Resources, name: str) -> Resources:
    if (wanted.ntasks or 1) < wanted.nodes:
        raise InputError(
            f"slurm: {name}: {wanted.ntasks} tasks cannot occupy {wanted.nodes} nodes. "
            "Raise ntasks."
        )
    return wanted
