"""Which files of a folder make one flow: its volume, time steps, further fields and boundaries."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from hpc_train.distributed.console import say
from hpc_train.importers.conventions import usual_name
from hpc_train.importers.meshes.loading import INDEXES, elements, field_names, load_file, parts
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import Source, SourceError, damaged, entries, pick_step, reading
from hpc_train.util.errors import InputError

_SERIES = (".series", ".pvd")
MESHES = (".vtu", ".vtk", ".vtp", ".vts", ".vtr", ".vti", *INDEXES)
SUFFIXES = (*MESHES, *_SERIES)
_SERIES_ENDING = re.compile(r"(\.\w+)?\.series$|\.pvd$", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*?)[_.-]?((?<=[_=-])\d+\.\d+|\d+)")
_WORD = re.compile(r"[A-Za-z]+|-?\d+(?:\.\d+)?")


@dataclass(frozen=True, eq=False)
class _Output:
    """A file, or the files of its time steps."""

    name: str
    owner: Path  # What an error names.
    steps: list[Path]
    family: str | None = None  # As in `Source`.


class _Content:
    """What a file holds, as far as that tells a volume from a boundary or from further fields."""

    def __init__(self, path: Path) -> None:
        blocks = [block for _, block in load_file(path)]
        dimensions = {block.max_cell_dimensionality for block in blocks}
        self.dimension, self.has_patches = max(dimensions, default=-2), len(dimensions) > 1
        # U and Velocity are one field, so files that hold them are different flows.
        names = (f"{n}_x" if b[n].ndim > 1 else n for b in blocks for n in field_names(b))
        self.fields = frozenset(map(usual_name, names))


def find_cases(place: Path, settings: Settings, *, one_case: bool = False) -> list[Source]:
    """With `one_case`, numbered files in the folder are known to be time steps."""
    if not place.is_dir():
        if place.suffix.lower() not in SUFFIXES:
            raise SourceError(f"--format vtk reads files that end in {', '.join(SUFFIXES)}.")
        return _cases_among([place], settings, one_case)
    name = place.resolve().name
    if (place / "VTK").is_dir():
        return _named(find_cases(place / "VTK", settings, one_case=True), name)
    folders = [path for path in entries(place) if path.is_dir()]
    listed = [p for p in entries(place) if p.suffix.lower() in SUFFIXES and not p.is_dir()]
    if listed and not any((folder / "VTK").is_dir() for folder in folders):
        return _cases_among(listed, settings, one_case or name == "VTK")
    if (place / "system" / "controlDict").is_file():
        raise InputError(f"{place} has no VTK folder. Run `foamToVTK -latestTime` in that case.")
    cases = []
    for folder in [] if one_case else folders:
        if not (found := find_cases(folder, settings, one_case=True)):
            say(f"Passing over {folder}: it holds no VTK file.")
        cases += _named(found, folder.name)
    return cases


def _named(cases: list[Source], folder: str) -> list[Source]:
    if len(cases) == 1:
        return [replace(cases[0], name=folder)]
    return [replace(case, name=f"{folder}_{case.name}") for case in cases]


def _cases_among(files: list[Path], settings: Settings, one_case: bool) -> list[Source]:
    series = {path: _steps(path) for path in files if path.suffix.lower() in _SERIES}
    outputs = [_Output(_SERIES_ENDING.sub("", p.name), p, steps) for p, steps in series.items()]
    claimed = {*series, *(step for steps in series.values() for step in steps)}
    claimed |= {part for path in files for part in parts(path)}
    families = defaultdict(list)
    for path in files:
        if path in claimed or path.name == "boundary.vtm":
            continue
        if numbered := _NUMBERED.fullmatch(path.stem):
            families[numbered[1], path.suffix].append((float(numbered[2]), path))
        else:
            outputs.append(_Output(path.stem, path, [path]))
    for (prefix, _), members in families.items():
        paths = [path for _, path in sorted(members)]
        if one_case or settings.time is not None:
            outputs.append(_Output(prefix or paths[0].stem, paths[0].parent, paths))
        else:
            outputs += [_Output(p.stem, p, [p], str(p.parent / prefix)) for p in paths]
    return [_at_time_step(*flow, settings) for flow in _group(outputs)]


def _at_time_step(
    volume: _Output, fields: list[_Output], boundaries: list[_Output], settings: Settings
) -> Source:
    steps = volume.steps
    with reading(volume.owner):
        what = f"{steps[0].name} to {steps[-1].name} are" if steps[1:] else "it has"
        step = pick_step(len(steps), settings, what)
        for other in (*fields, *(boundary for boundary in boundaries if boundary.steps[1:])):
            if len(other.steps) != len(steps):
                raise SourceError(
                    f"{volume.name} has {len(steps)} time steps and {other.name} has "
                    f"{len(other.steps)}. Keep the files of one time in a folder of their own."
                )
    field_files = tuple(other.steps[step] for other in fields)
    # A boundary that is saved once holds for every step.
    boundary_files = tuple(other.steps[step % len(other.steps)] for other in boundaries)
    return Source(volume.name, steps[step], volume.family, field_files, boundary_files)


def _steps(series: Path) -> list[Path]:
    """The files that a .series or .pvd file lists, by time."""
    with reading(series):
        try:
            if series.suffix.lower() == ".pvd":
                rows = [element for element in elements(series) if element.tag == "DataSet"]
                steps = [(float(row.get("timestep", 0)), row.attrib["file"]) for row in rows]
            else:
                listed = json.loads(series.read_bytes())["files"]
                steps = [(float(step["time"]), str(step["name"])) for step in listed]
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(error) from None
        if not steps:
            raise SourceError("it lists no file. Did the solver write a time step?")
        if len({time for time, _ in steps}) < len(steps):
            raise SourceError("it lists several files for one time. Save each time as one file.")
    # `foamToVTK -legacy` of v1912 lists `_100` for `case_100.vtk`.
    whole = series.name.removesuffix(".vtk.series") + "{}.vtk"
    names = [name for _, name in sorted(steps)]
    return [series.parent / (whole.format(n) if re.fullmatch(r"_\d+", n) else n) for n in names]


def _group(outputs: list[_Output]) -> list[tuple[_Output, list[_Output], list[_Output]]]:
    """Each flow's volume, further fields and boundaries. What the files hold tells them apart."""
    # SU2 can write one solution twice, and only the .vtm names the boundaries.
    indexes = {output for output in outputs if output.steps[0].suffix.lower() in INDEXES}
    indexed = {output.name for output in indexes}
    outputs = [output for output in outputs if output in indexes or output.name not in indexed]
    examples = {output.family or output: output for output in outputs}
    if len(examples) < 2:
        return [(output, [], []) for output in outputs]
    seen = {key: _Content(output.steps[0]) for key, output in examples.items()}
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
    flows: dict[_Output, tuple[list[_Output], list[_Output]]] = {v: ([], []) for v in volumes}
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


def _words(name: str) -> set[object]:
    """Pairs of neighbours too, since a1_b2 and a2_b1 have the same words."""
    words = _WORD.findall(name)
    return {*words, *pairwise(words)}


def _most_alike(output: _Output, volumes: dict[_Output, set[object]]) -> list[_Output]:
    """The volumes whose names have most in common with that of `output`, and least besides."""
    own = _words(output.name)
    scores = {
        volume: (len(own & words), -len(words) if own & words else 0)
        for volume, words in volumes.items()
    }
    best = max(scores.values())
    return [volume for volume, score in scores.items() if score == best]
