"""Reading a whole data set, in parallel, to find every fault."""

import hashlib
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from hpc_train.console import progress
from hpc_train.data.grids import Array
from hpc_train.data.layout import Layout
from hpc_train.data.processes import Pool
from hpc_train.data.reader import Reader
from hpc_train.data.remarks import Remarks
from hpc_train.data.shot_file import Shot
from hpc_train.data.survey import Survey
from hpc_train.data.walls import Walls
from hpc_train.errors import InputError

_BYTES_A_TASK = 2**24  # Less than this in all is not worth starting processes for.


@dataclass(frozen=True)
class _Sound:
    digest: bytes
    input_digest: bytes
    spacing: tuple[float, ...] | None
    ranges: Array  # Low and high of each field; of a target, in the fluid.
    solid_share: float
    walls: Walls | None


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    remarks: Remarks = field(default_factory=Remarks)
    sound: dict[str, int] = field(default_factory=dict)
    ranges: dict[str, dict[str, tuple[float, float]]] = field(default_factory=dict)
    solid_share: dict[str, float] = field(default_factory=dict)


def check(found: Survey, workers: int) -> Findings:
    findings, layout = Findings(), found.layout
    everything = _read_all(found.all_shots, layout, workers)
    pairs = zip(found.all_shots, everything, strict=True)
    findings.warnings += _doubts([(shot, r) for shot, r in pairs if isinstance(r, _Sound)], layout)
    results = iter(everything)
    seen: dict[bytes, tuple[str, Shot]] = {}
    for split, shots in found.shots.items():
        sound = []
        for shot, result in zip(shots, results, strict=False):
            if isinstance(result, str):
                findings.faults.append(result)
                continue
            sound.append(result)
            findings.remarks.add(shot, result.walls)
            other_split, other = seen.setdefault(result.digest, (split, shot))
            if other_split != split:
                findings.faults.append(
                    f"{shot}: it is the same flow as {other}, so the {split} split shares it with "
                    f"the {other_split} split. Remove one."
                )
            elif other is not shot:
                findings.warnings.append(f"{shot} is the same flow as {other}, and counts twice.")
        findings.sound[split] = len(sound)
        if sound:
            table = np.array([result.ranges for result in sound])
            bounds = zip(table[..., 0].min(0).tolist(), table[..., 1].max(0).tolist(), strict=True)
            findings.ranges[split] = dict(zip(layout.given + layout.targets, bounds, strict=True))
            findings.solid_share[split] = float(np.mean([result.solid_share for result in sound]))
    return findings


def _doubts(sound: list[tuple[Shot, _Sound]], layout: Layout) -> list[str]:
    """What a model cannot tell apart, though each shot is sound."""
    first: dict[bytes, tuple[Shot, _Sound]] = {}
    twins = [
        (shot, other[0])
        for shot, own in sound
        if (other := first.setdefault(own.input_digest, (shot, own)))[1].digest != own.digest
    ]
    usual = layout.spacing
    spaced = [
        s for s, r in sound if usual and r.spacing and not np.allclose(r.spacing, usual, 0.01, 0)
    ]
    lines = [
        f"{shot} has the inputs of {other} and another flow (such shots: {len(twins)}). Are they "
        "time steps, or is a parameter missing from --inputs?"
        for shot, other in twins[:1]
    ]
    return lines + [
        f"{shot} has other cell sizes than the first shots (such shots: {len(spaced)})."
        for shot in spaced[:1]
    ]


def _read_all(shots: list[Shot], layout: Layout, workers: int) -> list[_Sound | str]:
    size = max(1, _BYTES_A_TASK // layout.sample_bytes())
    tasks = [shots[start : start + size] for start in range(0, len(shots), size)]
    results: list[_Sound | str] = []
    with progress("Checking") as show:
        for part in _in_parallel(tasks, layout, workers) if tasks[1:] else [_read(shots, layout)]:
            results += part
            show(len(results) / len(shots), "")
    return results


def _in_parallel(
    tasks: list[list[Shot]], layout: Layout, workers: int
) -> Iterator[list[_Sound | str]]:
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


def _read(shots: list[Shot], layout: Layout) -> list[_Sound | str]:
    results: list[_Sound | str] = []
    finest = layout.levels - 1
    with closing(Reader(layout)) as reader:
        for shot in shots:
            try:
                with reader.opened(shot) as file:
                    sample = reader.sample(file, shot)
                    spacing = None
                    if target := file.find(layout.targets[0]):  # Patches have no coordinates.
                        spacing = file.arrangement(target, layout.dim, patched=False).spacing
            except InputError as error:
                results.append(str(error))
                continue
            given, targets = sample["given"], sample[f"targets{finest}"]
            fluid = sample[f"fluid{finest}"][0].view(bool)
            digest = hashlib.sha256(given.data)
            inputs = digest.digest()
            digest.update(targets.data)
            fields = [*given, *(target[fluid & reader.has_flow] for target in targets)]
            ranges = np.array([(f.min(initial=np.inf), f.max(initial=-np.inf)) for f in fields])
            solid = 1 - float(fluid.mean())
            results.append(_Sound(digest.digest(), inputs, spacing, ranges, solid, reader.walls))
    return results
