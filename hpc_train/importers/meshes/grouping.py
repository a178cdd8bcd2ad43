"""Which outputs in a folder make one flow: its volume, files of further fields, and boundaries."""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from hpc_train.distributed.console import say
from hpc_train.importers.conventions import usual_name
from hpc_train.importers.meshes.loading import INDEXES, field_names, load_file
from hpc_train.util.errors import InputError

_WORD = re.compile(r"[A-Za-z]+|-?\d+(?:\.\d+)?")


@dataclass(frozen=True, eq=False)
class Output:
    """A file, or the files of its time steps."""

    name: str
    owner: Path  # What an error names.
    steps: list[Path]
    family: str | None = None  # As in `Source`.


@dataclass(frozen=True)
class _Content:
    dimension: int
    fields: frozenset[str]
    has_patches: bool


def group(outputs: list[Output]) -> list[tuple[Output, list[Output], list[Output]]]:
    """Each flow's volume, further fields and boundaries. What the files hold tells them apart."""
    # SU2 can write one solution twice, and only the .vtm names the boundaries.
    indexed = {output.name for output in outputs if _is_index(output)}
    outputs = [output for output in outputs if _is_index(output) or output.name not in indexed]
    examples = {output.family or output: output for output in outputs}
    if len(examples) < 2:
        return [(output, [], []) for output in outputs]
    seen = {key: _content(output.steps[0]) for key, output in examples.items()}
    contents = {output: seen[output.family or output] for output in outputs}
    top = max(content.dimension for content in seen.values())
    volumes = [o for o in outputs if contents[o].dimension == top]
    volumes = [o for o in volumes if contents[o].fields] or volumes
    boundaries = [o for o in outputs if contents[o].dimension == top - 1]
    for output in sorted(set(outputs).difference(volumes, boundaries), key=outputs.index):
        say(f"Passing over {output.steps[0]}: it holds neither a flow nor a boundary.")
    kinds = {contents[volume].fields for volume in volumes}
    further = []
    if sum(map(len, kinds)) == len(frozenset().union(*kinds)):  # No two kinds share a field.
        main = contents[max(volumes, key=lambda volume: volume.name)].fields
        further = [volume for volume in volumes if contents[volume].fields != main]
        volumes = [volume for volume in volumes if contents[volume].fields == main]
    words = {volume: _words(volume.name) for volume in volumes}
    flows: dict[Output, tuple[list[Output], list[Output]]] = {v: ([], []) for v in volumes}
    for output in further:
        owner, *others = _most_alike(output, words)
        if others:
            raise InputError(
                f"{output.steps[0]} may hold fields of {owner.name} or of {others[0].name}. Put "
                "each flow's files in a folder of their own."
            )
        flows[owner][0].append(output)
    for output in boundaries:
        for owner in _most_alike(output, words):
            if not contents[owner].has_patches:
                flows[owner][1].append(output)
    return [(volume, *rest) for volume, rest in flows.items()]


def _is_index(output: Output) -> bool:
    return output.steps[0].suffix.lower() in INDEXES


def _content(path: Path) -> _Content:
    blocks = [block for _, block in load_file(path)]
    dimensions = {block.max_cell_dimensionality for block in blocks}
    fields = frozenset(
        # U and Velocity are one field, so files that hold them are different flows.
        usual_name(f"{name}_x" if block[name].ndim > 1 else name)
        for block in blocks
        for name in field_names(block)
    )
    return _Content(max(dimensions, default=-2), fields, len(dimensions) > 1)


def _words(name: str) -> set[object]:
    """Pairs of neighbours too, since a1_b2 and a2_b1 have the same words."""
    words = _WORD.findall(name)
    return {*words, *pairwise(words)}


def _most_alike(output: Output, volumes: dict[Output, set[object]]) -> list[Output]:
    """The volumes whose names have most in common with that of `output`, and least besides."""
    own = _words(output.name)
    scores = {
        volume: (len(own & words), -len(words) if own & words else 0)
        for volume, words in volumes.items()
    }
    best = max(scores.values())
    return [volume for volume, score in scores.items() if score == best]
