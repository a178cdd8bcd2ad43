"""A job file's `slurm` section, and a site profile."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field

from hpc_train.config.groups import OptionGroup
from hpc_train.config.jobfile import read_yaml
from hpc_train.config.search_path import runs_around
from hpc_train.config.values import AnyCase, Count, Index, Positive, matching
from hpc_train.config.variables import expand
from hpc_train.runs import trust
from hpc_train.util.errors import InputError

_FLAG_LISTS = ("extra_flags", "summary_flags", "launcher_flags")
_OTHER_JOBS = ("solver", "choose")
_HARDWARE = re.compile(r"--(gres|tres|gpu|exclusive|mem|ntasks|cpus-per)|-G")


def refuse_control_characters(text: str, subject: str = "it") -> str:
    """In a batch script, a line break in a user's text would start a new command."""
    for character in text:
        if unicodedata.category(character) in ("Cc", "Cs"):
            names = {"\n": "newline", "\r": "carriage return", "\t": "tab", "\x1b": "escape"}
            name = names.get(character, "control character")
            raise InputError(
                f"{subject} contains a {name} (U+{ord(character):04X}), which cannot go into a "
                f"batch script: {text!r}"
            )
    return text


_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Lines = Annotated[tuple[str, ...], _OneOrMore]
Flag = Annotated[str, matching(r"--?[A-Za-z][\w-]*([= ].+)?", "give a flag such as --qos=long")]
Flags = Annotated[tuple[Flag, ...], _OneOrMore]
VariableName = Annotated[str, matching(r"[A-Za-z_]\w*", "not a variable name")]
TimeLimit = Annotated[
    str, matching(r"(\d+-)?\d+(:[0-5]?\d){0,2}", "give minutes, HH:MM:SS or D-HH:MM:SS")
]


class _Section(OptionGroup):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], origin: str = "") -> Self:
        values = _keys(values, origin)
        for name, value in values.items():
            if name != "setup":
                for text in _texts(value):
                    refuse_control_characters(text, f"{origin}: {name}")
        return super().parse(values, origin)


class Generation(_Section):
    """The options of `hpc-train generate`, and its job's own time limit."""

    train: Index | None = None
    val: Index | None = None
    test: Index | None = None
    patch: Count | None = None
    levels: Count | None = None
    reynolds: Positive | None = None
    seed: Index | None = None
    time: TimeLimit | None = None


class JobResources(_Section):
    """What any one job asks sbatch for."""

    nodes: Count = 1
    ntasks: Count | None = None
    cpus_per_task: Count = 1
    gpus_per_node: Annotated[str, matching(r"([\w.-]+:)?\d+", "give N or TYPE:N")] | None = None
    time: TimeLimit | None = None
    partition: str | None = None
    account: str | None = None
    mem: Annotated[str, matching(r"(?i)\d+([KMGT]B?)?", "give a size such as 64G")] | None = None
    extra_flags: Flags = ()


class Resources(JobResources):
    job_name: str | None = None
    launcher: Annotated[Literal["srun", "mpirun", "horovodrun"], AnyCase] = "srun"
    srun_mpi: str | None = None
    launcher_flags: Lines = ()
    summary_flags: Flags = ()
    requeue: bool = True
    max_requeues: Index = 50
    generate: Generation | None = None
    infer: bool = False
    # A campaign's jobs for one case, and for preparing and choosing cases.
    solver: JobResources | None = None
    choose: JobResources | None = None

    @property
    def gpus(self) -> int:
        """The number per node."""
        return int((self.gpus_per_node or "0").rpartition(":")[2])


class Site(_Section):
    modules: Lines = ()
    environment: dict[VariableName, str] = Field(default={})
    setup: Lines = ()  # Shell code. All other values are quoted in the script.
    python: str | None = None
    launcher: str | None = None
    defaults: dict[str, Any] = Field(default={})


def read_site(path: Path | None) -> Site:
    if path is None:
        return Site()
    site = Site.parse(read_yaml(path), str(path))
    Resources.parse(_site_defaults(site), f"{path}: defaults")
    python = site.python and expand(site.python, f"{path}: python")
    return site.model_copy(update={"python": python})


def resources(section: Any, site: Site, origin: Path) -> Resources:
    """The job's `slurm` section, with the site's defaults for what it leaves out."""
    own, defaults = _keys(section or {}, f"{origin}: slurm"), _site_defaults(site)
    others = {}
    for name in (name for name in _OTHER_JOBS if name in own or name in defaults):
        where = f"{origin}: slurm: {name}"
        general, stated = (_keys(values.get(name, {}), where) for values in (defaults, own))
        job = JobResources.parse(general | stated, where)
        listed = JobResources.parse(general, where).extra_flags if "extra_flags" in stated else ()
        expanded = tuple(_with_path(flag, where) for flag in listed + job.extra_flags)
        others[name] = job.model_copy(update={"extra_flags": expanded})
    merged = Resources.parse(defaults | own | dict.fromkeys(others), f"{origin}: slurm")
    flags = {name: getattr(merged, name) for name in _FLAG_LISTS}
    if "extra_flags" in own:  # These add to the site's.
        flags["extra_flags"] = Resources.parse(defaults).extra_flags + merged.extra_flags
    for name, listed in flags.items():
        flags[name] = tuple(_with_path(flag, f"{origin}: {name}") for flag in listed)
    return merged.model_copy(update=flags | others)


def without_hardware(flags: Iterable[str]) -> tuple[str, ...]:
    """Of a training's `extra_flags`, those that also suit a job that needs other hardware."""
    return tuple(flag for flag in flags if not _HARDWARE.match(flag))


def refuse_stored_flags(section: Any, origin: Path) -> None:
    """Flags such as `--wrap` and `--task-prolog` run programs, so a run's files may give none."""
    own = _keys(section or {}, "")
    sections = [own, *(_keys(own.get(name, {}), "") for name in _OTHER_JOBS)]
    named = [name for name in _FLAG_LISTS if any(values.get(name) for values in sections)]
    if named and (runs := runs_around(origin.expanduser())) and not trust.is_trusting():
        raise InputError(
            f"slurm: {named[0]} comes from the files in {runs[0]}, and such flags can run any "
            "program. Give the slurm section in a job file of your own, or add --trust_code."
        )


def _with_path(flag: str, subject: str) -> str:
    """Expand a flag's value if it starts like `~/` or `$SCRATCH/`. Any other value is text."""
    if found := re.fullmatch(r"(-[\w-]+[= ])((?:~|\$\w+|\$\{\w+\})/.*)", flag):
        return found[1] + refuse_control_characters(expand(found[2], subject), subject)
    return flag


def _site_defaults(site: Site) -> dict[str, Any]:
    return ({"launcher": site.launcher} if site.launcher else {}) | _keys(site.defaults, "")


def _keys(values: Any, origin: str) -> dict[str, Any]:
    if not isinstance(values, Mapping):
        raise InputError(f"{origin}: must hold lines of the form `option: value`.")
    return {str(k).replace("-", "_"): v for k, v in values.items() if v is not None}


def _texts(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [str(value)]
