"""A user's command: its words, the files that it names, and the environment that it gets."""

import os
import re
import shlex
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from hpc_train.distributed.launch import detect_launch, usable_cores
from hpc_train.util.errors import InputError

SHELL = "bash" if shutil.which("bash") else "sh"
_SCRIPTS = (".py", ".sh", ".bash", ".jl", ".m", ".pl", ".rb", ".r", ".tcl", ".lua")
_OPERATOR = re.compile(r"&&|\|\|?|[12&]?>>?(&[12])?|<|&")
_QUOTED = r"'[^']*'|\"[^\"]*\""
_SHELL_SYNTAX = re.compile(r"[|&;<>`(*\n]|^\w+=|^(source|\.|cd)\s")
_SHELL_WORD = re.compile(rf"{_QUOTED}|>+\s*[^\s;&|]*|[^\s;&|<>()'\"]+")
_NO_PASTING = "No value is pasted into a command: a script reads them from parameters.json."
# Variables that tie a process to one of our runs. PYTHONSAFEPATH would keep a user's script from
# importing the modules beside it.
_OURS = re.compile(r"(HPC_TRAIN|HOROVOD)_.*|PYTHONSAFEPATH")
# With these, an mpirun that the command starts would take itself for a rank of ours.
_OF_LAUNCHERS = re.compile(
    r"(PMI|PMIX|HYDRA|PRTE|TORCHELASTIC)_.*|OMPI_(?!MCA_|ALLOW_).*|MPI_LOCAL.*"
    r"|OMPI_MCA_(orte|ess|pmix|initial_wdir|num_procs|shmem_RUNTIME).*"
    r"|(LOCAL_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)"
)
_DEBIAN_OPENFOAM = Path("/usr/share/openfoam")


def as_words(command: Any) -> tuple[str, ...]:
    """One string is split as a shell would, or given to a shell if it needs one."""
    if isinstance(command, list | tuple) and len(command) == 1 and isinstance(command[0], str):
        command = command if os.path.exists(command[0]) else command[0]
    if isinstance(command, str):
        text = command.strip()
        if _SHELL_SYNTAX.search(re.sub(_QUOTED, "", text)):
            # Without pipefail, `solver | tee log` would hide the solver's failure.
            return (SHELL, *(("-o", "pipefail") if SHELL == "bash" else ()), "-c", text)
        command = shlex.split(text)
    if not isinstance(command, list | tuple) or not command:
        raise ValueError("give a list of words, such as [python3, solve.py]")
    for word in command:
        if not isinstance(word, str | int | float):
            raise ValueError(f"each entry must be one word. {_NO_PASTING}")
        if _OPERATOR.fullmatch(str(word)):
            raise ValueError(f"`{word}` needs a shell, so write the command as one string")
    return tuple(map(str, command))


def resolved(words: Sequence[str], job_dir: Path | None, case: Path | None) -> list[str]:
    """With `~` and variables expanded, and with full paths for the files beside the job file."""

    def located(word: str, *, is_program: bool) -> str:
        """A bare word, such as `airfoil`, may match a file there by chance, and is left alone."""
        is_path = "/" in word or word.lower().endswith(_SCRIPTS)
        if not (is_path or (is_program and not shutil.which(word))) or os.path.isabs(word):
            return word
        if case and os.path.exists(case / word):
            return f"./{word}" if is_program and "/" not in word else word
        if job_dir and word and os.path.exists(job_dir / word):
            return os.path.join(job_dir, word.removeprefix("./"))
        return word

    def in_shell(found: re.Match[str]) -> str:
        path = located(found[0], is_program=False)
        return found[0] if path == found[0] else shlex.quote(path)

    result = []
    for number, word in enumerate(words):
        if number and re.fullmatch("-[a-z]*c", words[number - 1]) and words[0].endswith("sh"):
            result.append(_SHELL_WORD.sub(in_shell, word))
        else:
            word = word if " " in word else os.path.expandvars(word)
            result.append(located(os.path.expanduser(word), is_program=not number))
    return result


def refuse_placeholders(step: str, words: Sequence[str], parameters: Collection[str]) -> None:
    text = " ".join(words)
    for name in map(re.escape, parameters):
        found = re.search(rf"\$?\{{+ *{name} *\}}+|\${name}\b", text)
        if found and not re.search(rf"\b{name}=(?![${{])|\b{name}=\$\(", text):
            raise InputError(f"solver: `{step}` has {found[0]}. {_NO_PASTING}")


def require_program(
    step: str, words: Sequence[str], job_dir: Path | None, *, follows_prepare: bool
) -> None:
    """Refuse a command that cannot start. After `prepare`, a case may have scripts of its own."""
    program, *arguments = resolved(words, job_dir, None)
    beside = f" beside the job file, in {job_dir}" if job_dir else ""
    scripts = [w for w in arguments[:1] if w.lower().endswith(_SCRIPTS) and " " not in w]
    for script in [program, *scripts] if "/" in program else scripts:
        is_absolute = os.path.isabs(script)
        if not (os.path.isfile(script) if is_absolute else follows_prepare):
            where = "" if is_absolute else beside
            raise InputError(f"solver: `{step}` names {script}, and there is no such file{where}.")
    if "/" not in program and not shutil.which(program):
        raise InputError(
            f"solver: `{step}` starts {program}, which is neither on PATH nor{beside or ' a file'}"
            ". Load its module, or give its path."
        )
    if os.path.isabs(program):
        if not os.access(program, os.X_OK):
            raise InputError(
                f"solver: `{step}` starts {program}, which is not executable. Run `chmod +x` on "
                "it, or put its interpreter first, as in [python3, script.py]."
            )
        if os.access(program, os.R_OK):
            with open(program, "rb") as file:
                first = file.readline(256)
            if first.startswith(b"#!") and first.endswith(b"\r\n"):
                raise InputError(
                    f"solver: {program} has Windows line ends, so it cannot start. Convert it "
                    "with dos2unix."
                )


def environment(parallel: int) -> dict[str, str]:
    """The user's environment, for one of `parallel` commands that share this machine."""
    variables = {name: value for name, value in os.environ.items() if not _OURS.fullmatch(name)}
    if detect_launch().kind != "none":
        variables = {n: value for n, value in variables.items() if not _OF_LAUNCHERS.fullmatch(n)}
    if parallel > 1:
        variables.setdefault("OMP_NUM_THREADS", str(max(1, len(usable_cores()) // parallel)))
        # Each mpirun would otherwise bind its ranks to the same first cores.
        variables.setdefault("OMPI_MCA_hwloc_base_binding_policy", "none")  # Open MPI 4
        variables.setdefault("PRTE_MCA_hwloc_default_binding_policy", "none")  # Open MPI 5
    if (_DEBIAN_OPENFOAM / "etc").is_dir():  # Debian's programs need it, and nothing sets it.
        variables.setdefault("WM_PROJECT_DIR", str(_DEBIAN_OPENFOAM))
    return variables
