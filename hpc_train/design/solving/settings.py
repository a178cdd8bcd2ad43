"""A job file's `solver` section."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator

from hpc_train.config.groups import OptionGroup
from hpc_train.config.values import Seconds
from hpc_train.design.solving.commands import as_words
from hpc_train.util.errors import InputError

FORMATS = ("openfoam", "vtk", "points", "npz")  # The other formats are those of published sets.
_OWN = ("prepare", "run", "timeout", "format", "output", "job_dir")
_FOR_BUILTIN = ("grid", "timeout", "inputs", "job_dir")


def _as_text(value: Any) -> Any:
    """An option of `import` as the command line spells it, from a job file's list or mapping."""
    if isinstance(value, Mapping):
        return ",".join(f"{name}={entry}" for name, entry in value.items())
    if isinstance(value, list | tuple):
        entries = (":".join(map(str, own)) if isinstance(own, list) else own for own in value)
        return ",".join(map(str, entries)) or "none"
    return str(value)


Words = Annotated[tuple[str, ...], BeforeValidator(as_words)]
Text = Annotated[str, BeforeValidator(_as_text)]


class SolverSettings(OptionGroup):
    """Without `run`, they are those of the built-in solver."""

    prepare: Words | None = None
    run: Words | None = None
    timeout: Seconds | None = None  # For each command.
    format: str | None = None
    output: str | None = None  # The file or folder in a case that has its results.
    job_dir: Path | None = None  # Scripts are looked for here.
    # The options of `import`.
    inputs: Text | None = None
    reference: Text | None = None
    walls: Text | None = None
    rename: Text | None = None
    fluid_side: Text | None = None
    grid: Text | None = None
    bounds: Text | None = None
    axes: Text | None = None
    time: Text | None = None
    time_step: Text | None = None

    @classmethod
    def read(cls, section: Any, job_dir: Path) -> Self:
        """From the section of the job file that lies in `job_dir`."""
        if section is None or section == "builtin":
            section = {}
        if not isinstance(section, Mapping):
            raise InputError(
                "solver: give `builtin`, or lines such as `run: [simpleFoam]` and "
                "`format: openfoam`."
            )
        values = {str(name).replace("-", "_"): value for name, value in section.items()}
        if "parameters" in values:
            raise InputError("solver: each case has its own parameters. Leave `parameters` out.")
        if values.get("run") in ("builtin", ["builtin"]):
            del values["run"]
        if values.get("prepare") in ([], ""):
            del values["prepare"]
        if isinstance(values.get("format"), str):
            values["format"] = values["format"].lower()
        settings = cls.parse({"job_dir": job_dir.absolute()} | values, "solver")
        settings._check()
        return settings

    def _check(self) -> None:
        if self.is_builtin:
            if others := [name for name in self.given() if name not in _FOR_BUILTIN]:
                raise InputError(
                    f"solver: `{others[0]}` needs `run`, the command that solves a case. The "
                    "built-in solver takes only grid, inputs and timeout."
                )
        elif self.format not in FORMATS:
            wrong = f", and not {self.format}" if self.format else ""
            raise InputError(
                f"solver: `format` must say what `run` writes: {', '.join(FORMATS)}{wrong}."
            )
        if self.output and (Path(self.output).is_absolute() or ".." in Path(self.output).parts):
            raise InputError("solver: `output` must be a path within a case's own folder.")

    @property
    def is_builtin(self) -> bool:
        return self.run is None

    @property
    def import_options(self) -> dict[str, str]:
        """As the text that `import` takes."""
        options = {name: text for name, text in self.given().items() if name not in _OWN}
        if self.is_builtin:
            options.pop("grid", None)
        return options

    @property
    def cores(self) -> int:
        """The ranks of one case, if `run` itself names them to mpirun or srun."""
        pattern = r"\b(?:mpirun|mpiexec|srun)\b.*?\s--?(?:np?|ntasks)[ =]?(\d+)"
        found = re.search(pattern, " ".join(self.run or ()))
        return max(1, int(found[1])) if found else 1


def as_job_file_names(message: str) -> str:
    """An importer's message, with `walls` for --walls and so on."""
    return re.sub(rf"--({'|'.join(SolverSettings.model_fields)})\b", r"`\1`", message)
