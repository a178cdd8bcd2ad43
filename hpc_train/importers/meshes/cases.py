"""Which files of a folder make one flow: its volume, time steps, further fields and boundaries."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from hpc_train.distributed.console import say
from hpc_train.importers.conventions import usual_name
from hpc_train.importers.meshes.loading import INDEXES, field_names, load_file, parts
from hpc_train.importers.meshes.numbering import DECIMAL, numbered_series, series_in_time_folders
from hpc_train.importers.meshes.series import SERIES, Step, listed_steps
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import Source, SourceError, entries, pick_step, reading
from hpc_train.util.errors import InputError

MESHES = (".vtu", ".vtk", ".vtp", ".vts", ".vtr", ".vti", *INDEXES)
SUFFIXES = (*MESHES, *SERIES)
_SERIES_ENDING = re.compile(r"(\.\w+)?\.series$|\.pvd$", re.IGNORECASE)
_NUMBERED = re.compile(rf"(.*?)[_.-]?({DECIMAL}|\d+)", re.IGNORECASE)
_WORD = re.compile(r"[A-Za-z]+|-?\d+(?:\.\d+)?")


@dataclass(frozen=True, eq=False)
class _Output:
    """A file, or the files of its time steps."""

    name: str
    owner: Path  # What an error names.
    steps: list[Step]
    family: str | None = None  # As in `Source`.

    @property
    def first(self) -> Path:
        return self.steps[0].path

    @property
    def is_listed(self) -> bool:
        return self.owner.suffix.lower() in SERIES and not self.owner.is_dir()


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
    listed = _files_in(place)
    if listed and not any((folder / "VTK").is_dir() for folder in folders):
        return _cases_among(listed, settings, one_case or name == "VTK")
    if (place / "system" / "controlDict").is_file():
        run = "foamToVTK" if settings.time_span else "foamToVTK -latestTime"
        raise InputError(f"{place} has no VTK folder. Run `{run}` in that case.")
    if settings.time_span and (outputs := _in_time_folders(folders)):
        return [_source(*flow, settings) for flow in _group(outputs)]
    cases = []
    for folder in [] if one_case else folders:
        if not (found := find_cases(folder, settings, one_case=True)):
            say(f"Passing over {folder}: it holds no VTK file.")
        cases += _named(found, folder.name)
    return cases


def _files_in(folder: Path) -> list[Path]:
    return [p for p in entries(folder) if p.suffix.lower() in SUFFIXES and not p.is_dir()]


def _in_time_folders(folders: list[Path]) -> list[_Output]:
    """As OpenFOAM writes its sampled surfaces. Numbered folders may also be cases."""
    files = {folder: _files_in(folder) for folder in folders}
    if not all(own and all(p.suffix.lower() in MESHES for p in own) for own in files.values()):
        return []
    found = series_in_time_folders({folder: _unclaimed(own) for folder, own in files.items()})
    return [_Output(name, folders[0].parent, list(steps)) for steps, name in found.items()]


def _unclaimed(files: list[Path]) -> list[Path]:
    """Without those that another file gathers."""
    claimed = {part for path in files for part in parts(path)}
    return [path for path in files if path not in claimed and path.name != "boundary.vtm"]


def _named(cases: list[Source], folder: str) -> list[Source]:
    if len(cases) == 1:
        return [replace(cases[0], name=folder)]
    return [replace(case, name=f"{folder}_{case.name}") for case in cases]


def _cases_among(files: list[Path], settings: Settings, one_case: bool) -> list[Source]:
    series = {path: listed_steps(path) for path in files if path.suffix.lower() in SERIES}
    outputs = [_Output(_SERIES_ENDING.sub("", p.name), p, steps) for p, steps in series.items()]
    listed = [step for steps in series.values() for step in steps]
    claimed = {*series, *(s.path for s in listed), *(path for s in listed for _, path in s.parts)}
    files = [path for path in _unclaimed(files) if path not in claimed]
    if settings.time_span:
        for steps, name in numbered_series(files).items():
            first = steps[0].path
            outputs.append(_Output(name, first.parent if steps[1:] else first, list(steps)))
        return [_source(*flow, settings) for flow in _group(outputs)]
    families = defaultdict(list)
    for path in files:
        if numbered := _NUMBERED.fullmatch(path.stem):
            families[numbered[1], path.suffix].append(Step(float(numbered[2]), path))
        else:
            outputs.append(_Output(path.stem, path, [Step(0.0, path)]))
    for (prefix, _), members in families.items():
        members.sort()
        first = members[0].path
        if one_case or settings.time is not None:
            outputs.append(_Output(prefix or first.stem, first.parent, members))
        else:
            family = str(first.parent / prefix)
            outputs += [_Output(own.path.stem, own.path, [own], family) for own in members]
    return [_source(*flow, settings) for flow in _group(outputs)]


def _source(
    volume: _Output, fields: list[_Output], boundaries: list[_Output], settings: Settings
) -> Source:
    """That of the step which --time picks, or one with all steps."""
    steps = volume.steps

    def at(index: int) -> Source:
        field_files = tuple(other.steps[index].path for other in fields)
        # A boundary that is saved once holds for every step.
        boundary_files = tuple(other.steps[index % len(other.steps)].path for other in boundaries)
        time, path, own = steps[index]
        return Source(volume.name, path, volume.family, field_files, boundary_files, own, time=time)

    with reading(volume.owner):
        what = f"{volume.first.name} to {steps[-1].path.name} are" if steps[1:] else "it has"
        picked = None if settings.time_span else pick_step(len(steps), settings, what)
        for other in (*fields, *(boundary for boundary in boundaries if boundary.steps[1:])):
            if len(other.steps) != len(steps):
                raise SourceError(
                    f"{volume.name} has {len(steps)} time steps and {other.name} has "
                    f"{len(other.steps)}. Keep the files of one time in a folder of their own."
                )
            is_alike = picked is None and other.is_listed == volume.is_listed
            if is_alike and any(a.time != b.time for a, b in zip(steps, other.steps, strict=True)):
                raise SourceError(
                    f"{volume.name} and {other.name} have different time steps. Export them alike."
                )
    if picked is not None:
        return at(picked)
    sources = tuple(map(at, range(len(steps))))
    return Source(volume.name, volume.owner, steps=sources, lists_times=volume.is_listed)


def _group(outputs: list[_Output]) -> list[tuple[_Output, list[_Output], list[_Output]]]:
    """Each flow's volume, further fields and boundaries. What the files hold tells them apart."""
    # SU2 can write one solution twice, and only the .vtm names the boundaries.
    indexes = {output for output in outputs if output.first.suffix.lower() in INDEXES}
    indexed = {output.name for output in indexes}
    outputs = [output for output in outputs if output in indexes or output.name not in indexed]
    examples = {output.family or output: output for output in outputs}
    if len(examples) < 2:
        return [(output, [], []) for output in outputs]
    seen = {key: _Content(output.first) for key, output in examples.items()}
    contents = {output: seen[output.family or output] for output in outputs}
    top = max(content.dimension for content in seen.values())
    volumes = [o for o in outputs if contents[o].dimension == top]
    volumes = [o for o in volumes if contents[o].fields] or volumes
    boundaries = [o for o in outputs if contents[o].dimension == top - 1]
    for output in sorted(set(outputs).difference(volumes, boundaries), key=outputs.index):
        say(f"Passing over {output.first}: it holds neither a flow nor a boundary.")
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
                f"{output.first} may hold fields of {owner.name} or of {others[0].name}. Put "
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
