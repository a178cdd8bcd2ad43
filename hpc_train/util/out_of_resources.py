"""Recognising each library's out-of-memory and disk-full errors, and suggesting remedies."""

import re
import traceback
from collections.abc import Collection, Iterator
from dataclasses import dataclass

_SHOWN_CHARACTERS = 160


@dataclass(frozen=True)
class _Shortage:
    pattern: str  # Matches the error's type and text, since workers and ranks pass on no more.
    cause: str
    remedies: dict[str, str]  # By option. Only those that the command has are suggested.
    general_remedy: str


_SMALLER_PASSES = {
    "batch_size": "a smaller --batch_size",
    "grad_accum": "a larger --grad_accum to keep the global batch",
    "chunk_memory": "a smaller --chunk_memory",
    "refine": "a smaller --refine",
    "parallel": "a smaller --parallel",
}
_LESS_HOST_MEMORY = _SMALLER_PASSES | {
    "loading": "--loading stream",
    "workers": "fewer --workers",
    "ranks": "fewer --ranks",
    "grid": "a smaller --grid",
    "patch": "a smaller --patch",
    "levels": "fewer --levels",
    "file_size": "a smaller --file_size",
}
_MORE_MEMORY = "more memory (`mem` under Slurm)"
_ELSEWHERE = ("run_dir", "study_dir", "out_dir", "out")

# The first match is used, since a full /dev/shm also looks like a full disk.
_SHORTAGES = (
    _Shortage(
        r"(insufficient|allocate|out of) shared memory|(</torch_\w+>|semaphore:).*No space left",
        "Out of shared memory, in /dev/shm",
        {
            "workers": "--workers 0",
            "batch_size": "a smaller --batch_size",
            "loading": "--loading memory",
        },
        "a larger /dev/shm (--shm-size in a container)",
    ),
    _Shortage(
        r"OutOfMemoryError|CUDA( \w+)?( error:)? out of memory|CU(BLAS|DNN|FFT)\w*_ALLOC_FAILED",
        "Out of GPU memory",
        _SMALLER_PASSES | {"precision": "--precision bf16", "device": "--device cpu"},
        "a GPU with more free memory",
    ),
    _Shortage(
        r"MemoryError|DefaultCPUAllocator|bad_alloc|Cannot allocate memory"
        r"|[Mm]emory allocation (failed|\(malloc\) failure)|failed to map segment from shared",
        "Out of memory",
        _LESS_HOST_MEMORY,
        _MORE_MEMORY,
    ),
    _Shortage(
        r"killed by signal(: Killed| 9\b)|DataLoader worker .* exited unexpectedly"
        r"|BrokenProcessPool",
        "A process was killed, most likely because memory ran out",
        _LESS_HOST_MEMORY,
        _MORE_MEMORY,
    ),
    _Shortage(
        r"No space left on device|Dis[ck] quota exceeded|is the disk or the quota full",
        "Out of disk space or quota",
        {name: f"--{name} on another disk" for name in _ELSEWHERE}
        | {
            "keep_every_epochs": "a larger --keep_every_epochs",
            "stage_to": "another --stage_to if you use it",
            "splits": "fewer --splits",
        },
        "freeing space and repeating the command",
    ),
)
# The options to suggest where there is no command, as in a Python script.
_TRAINING = (
    *("batch_size", "grad_accum", "chunk_memory", "precision", "loading", "workers"),
    *("run_dir", "keep_every_epochs"),
)


def explain(error: BaseException, options: Collection[str] | None = None) -> str | None:
    """One line with the shortage and the `options` that help, or None for any other error."""
    options = _TRAINING if options is None else options
    lines = list(_lines(error))
    if any(f"{shortage.cause} (" in str(error) for shortage in _SHORTAGES):
        return None  # It has been explained already.
    for shortage in _SHORTAGES:
        if line := next((line for line in lines if re.search(shortage.pattern, line)), None):
            remedies = [text for name, text in shortage.remedies.items() if name in options]
            advice = ", ".join([*remedies, f"or {shortage.general_remedy}"]).removeprefix("or ")
            line = re.sub(r"^.*\[enforce fail at [^]]*\][^.]*\. ", "", line).strip().rstrip(".")
            if len(line) > _SHOWN_CHARACTERS and not line.startswith(("Cannot", "stage_to")):
                line = f"{line[:_SHOWN_CHARACTERS]}..."
            return f"{shortage.cause} ({line}). Try {advice}."
    return None


def _lines(error: BaseException | None) -> Iterator[str]:
    """The text of an error and its causes. Last lines come first: a worker sends a traceback."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        lines = str(error).splitlines()
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if frames and frames[-1].f_globals.get("__name__") == "multiprocessing.synchronize":
            lines = [f"a worker's semaphore: {line}" for line in lines]  # They live in /dev/shm.
        yield from reversed(lines)
        yield ": ".join([type(error).__name__.lstrip("_"), *lines[:1]])
        # A reader drops a MemoryError on purpose, where a damaged header has claimed a vast size.
        is_dropped = error.__suppress_context__ and isinstance(error.__context__, MemoryError)
        error = error.__cause__ or (None if is_dropped else error.__context__)
