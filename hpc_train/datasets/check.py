"""Reading a whole data set, in parallel, to find every fault."""

import hashlib
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from hpc_train.datasets.detect_layout import Survey
from hpc_train.datasets.layout import SDF, Layout
from hpc_train.datasets.processes import Pool
from hpc_train.datasets.reader import Reader, ReadNotes
from hpc_train.datasets.reading_warnings import check_spacing
from hpc_train.datasets.shot_file import Shot, ShotFile
from hpc_train.datasets.walls import Walls
from hpc_train.distributed.console import progress
from hpc_train.geometry.grids import Array
from hpc_train.util.errors import InputError

_BYTES_PER_TASK = 2**24  # Less than this in all is not worth starting processes for.


@dataclass(frozen=True)
class _CheckedShot:
    digest: bytes
    input_digests: tuple[bytes, ...]
    has_other_spacing: bool
    ranges: Array  # Low and high of each field; of a target, in the fluid.
    solid_share: float
    walls: Walls | None
    has_flow: bool
    is_at_rest: bool
    has_wall_between_cells: bool
    doubt: str | None  # A warning about its coordinates, or one that its import recorded.


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubted: list[Shot] = field(default_factory=list)  # The first shot of each warning.
    read_notes: ReadNotes = field(default_factory=ReadNotes)
    sound: dict[str, int] = field(default_factory=dict)  # By split: how many shots can be read.
    ranges: dict[str, dict[str, tuple[float, float]]] = field(default_factory=dict)
    solid_share: dict[str, float] = field(default_factory=dict)


def check(found: Survey, workers: int) -> Findings:
    findings, layout = Findings(), found.layout
    everything = _read_all(found.all_shots, layout, workers)
    pairs = zip(found.all_shots, everything, strict=True)
    readable = {shot: result for shot, result in pairs if isinstance(result, _CheckedShot)}
    _check_shots(readable, found, findings)
    _check_fields(readable, layout, findings)
    results = iter(everything)
    seen: dict[bytes, tuple[str, Shot]] = {}
    for split, shots in found.shots.items():
        checked = []
        for shot, result in zip(shots, results, strict=False):
            if isinstance(result, str):
                findings.faults.append(result)
                continue
            checked.append(result)
            findings.read_notes.add(shot, result.walls)
            other_split, other = seen.setdefault(result.digest, (split, shot))
            if other_split != split:
                findings.faults.append(
                    f"{shot}: it is the same flow as {other}, so the {split} split shares it with "
                    f"the {other_split} split. Remove one."
                )
            elif other is not shot:
                findings.warnings.append(f"{shot} is the same flow as {other}, and counts twice.")
        findings.sound[split] = len(checked)
        if checked:
            table = np.array([result.ranges for result in checked])
            bounds = zip(table[..., 0].min(0).tolist(), table[..., 1].max(0).tolist(), strict=True)
            findings.ranges[split] = dict(zip(layout.given + layout.targets, bounds, strict=True))
            findings.solid_share[split] = float(np.mean([result.solid_share for result in checked]))
    return findings


def _check_shots(readable: dict[Shot, _CheckedShot], found: Survey, findings: Findings) -> None:
    """Warn of what may spoil a model, although each shot can be read."""

    def warn(shots: list[Shot], text: str, advice: str = "") -> None:
        if shots:
            findings.doubted.append(shots[0])
            findings.warnings.append(f"{shots[0]}{text} (such shots: {len(shots)}).{advice}")

    first: dict[tuple[bytes, ...], Shot] = {}
    twins = {
        shot: other
        for shot, own in readable.items()
        if readable[other := first.setdefault(own.input_digests, shot)].digest != own.digest
    }
    warn(
        list(twins),
        f" has the inputs of {next(iter(twins.values()), None)} and another flow",
        " Are they time steps, or is a parameter missing from --inputs?",
    )
    resized = [shot for shot, own in readable.items() if own.has_other_spacing]
    warn(resized, " has other cell sizes than the first shots")
    warn(
        [shot for shot, own in readable.items() if own.has_wall_between_cells],
        " has an SDF and no solid cell",
        " Is its body smaller than a cell, or its distance without a sign?",
    )
    doubted = [shot for shot, own in readable.items() if own.doubt]
    if doubted and not any(str(readable[doubted[0]].doubt) in said for said in found.warnings):
        warn(doubted, f": {str(readable[doubted[0]].doubt).removesuffix('.')}")
    resting = [shot for shot, own in readable.items() if own.is_at_rest]
    if len(resting) == sum(own.has_flow for own in readable.values()):
        text = "its targets are zero everywhere, so it holds no flow"
        findings.faults += [f"{shot}: {text}." for shot in resting]
    else:
        warn(resting, " has targets that are zero everywhere", " Is it at rest, or unwritten?")


def _check_fields(readable: dict[Shot, _CheckedShot], layout: Layout, findings: Findings) -> None:
    """Warn of fields from which nothing can be learnt."""
    results = list(readable.values())
    clear = [own for own in results if layout.masked and not own.solid_share]
    if count := sum(not own.has_wall_between_cells for own in clear):
        findings.notes.append(
            f"{count} of the {len(results)} shots have an SDF and no solid cell. That is right "
            "only if their walls are the domain's edges, or they have none."
        )
    for column, name in enumerate(layout.inputs):
        if len(results) > 1 and len({own.input_digests[column] for own in results}) == 1:
            findings.notes.append(
                f"the input {name} is the same in all shots, so a model cannot learn its effect."
            )
    flows = [own for own in results if own.has_flow]
    for column, name in enumerate(layout.targets, len(layout.given)):
        if flows and all(own.ranges[column, 0] == own.ranges[column, 1] for own in flows):
            findings.warnings.append(
                f"The target {name} is constant in the fluid of every shot. Is it the field that "
                "you mean, and was it stored with enough digits?"
            )


def _read_all(shots: list[Shot], layout: Layout, workers: int) -> list[_CheckedShot | str]:
    """What each shot holds, or the message with which it is refused."""
    size = max(1, _BYTES_PER_TASK // layout.sample_bytes())
    tasks = [shots[start : start + size] for start in range(0, len(shots), size)]
    results: list[_CheckedShot | str] = []
    with progress("Checking") as show:
        for part in _in_parallel(tasks, layout, workers) if tasks[1:] else [_read(shots, layout)]:
            results += part
            show(len(results) / len(shots), "")
    return results


def _in_parallel(
    tasks: list[list[Shot]], layout: Layout, workers: int
) -> Iterator[list[_CheckedShot | str]]:
    """A damaged file can crash the HDF5 library, so a task that dies is repeated shot by shot."""
    done = 0
    while done < len(tasks):
        pool = Pool(min(workers, len(tasks)))
        try:
            for part in pool.map(partial(_read, layout=layout), tasks[done:]):
                done += 1
                yield part
        except BrokenProcessPool:
            if workers > 1 or len(tasks[done]) > 1:
                yield from _in_parallel([[shot] for shot in tasks[done]], layout, 1)
            else:
                yield [f"{tasks[done][0]}: reading it killed the process; is it damaged?"]
            done += 1
        finally:
            pool.close()


def _read(shots: list[Shot], layout: Layout) -> list[_CheckedShot | str]:
    results: list[_CheckedShot | str] = []
    with closing(Reader(layout)) as reader:
        for shot in shots:
            try:
                with reader.opened(shot) as file:
                    results.append(_examine(reader, file, shot))
            except InputError as error:
                results.append(str(error))
    return results


def _examine(reader: Reader, file: ShotFile, shot: Shot) -> _CheckedShot:
    layout, finest = reader.layout, reader.layout.levels - 1
    sample = reader.sample(file, shot)
    given, targets = sample["given"], sample[f"targets{finest}"]
    fluid = sample[f"fluid{finest}"][0].view(bool)
    inputs = tuple(hashlib.sha256(values.data).digest() for values in given)
    digest = hashlib.sha256(b"".join(inputs))
    digest.update(targets.data)
    fields = [*given, *(target[fluid & reader.has_flow] for target in targets)]
    ranges = np.array([(f.min(initial=np.inf), f.max(initial=-np.inf)) for f in fields], float)
    ranges += [[layout.offset(name)] for name in layout.given + layout.targets]
    doubt = file.file.attribute("import_warning")
    if not (layout.patched or shot.position) and (target := file.find(layout.targets[0])):
        doubt = check_spacing(file, target, layout.dim) or doubt
    return _CheckedShot(
        digest.digest(),
        inputs,
        file.has_other_spacing(layout),
        ranges,
        1 - float(fluid.mean()),
        reader.walls,
        reader.has_flow,
        reader.has_flow and not ranges[len(given) :].any(),
        layout.masked and bool(fluid.all()) and _has_inner_minimum(given[layout.given.index(SDF)]),
        None if doubt is None else str(doubt),
    )


def _has_inner_minimum(distance: Array) -> bool:
    """Whether the cell that is nearest to a wall is not on the domain's edge."""
    edges = (distance.take([0, -1], axis).min() for axis in range(distance.ndim))
    return bool(distance.min() < min(edges))
