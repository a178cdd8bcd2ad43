"""The `check` command: reading a whole set in parallel to find every fault, and describing it."""

import hashlib
import math
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from hpc_train.datasets.axes import Arrangement
from hpc_train.datasets.coarse_twins import probe, twin_warning
from hpc_train.datasets.detect_layout import Survey
from hpc_train.datasets.layout import SDF, Layout, grid_text
from hpc_train.datasets.mixed_grids import describe_grids, first_as_stored
from hpc_train.datasets.processes import Pool
from hpc_train.datasets.reader import Reader, ReadNotes, note_lines
from hpc_train.datasets.reading_warnings import check_spacing
from hpc_train.datasets.shot_file import Shot, ShotFile
from hpc_train.distributed.console import progress
from hpc_train.geometry.grids import Array, axis_names
from hpc_train.util.errors import InputError

_BYTES_PER_TASK = 2**24  # Less than this in all is not worth starting processes for.
# Bytes, fitted to the default network's peak memory on a CPU, at 128^2 and 1024^2 cells.
_IDLE, _TWO_WORKERS = 0.33e9, 0.33e9
_PER_CELL, _CHUNK, _PER_CELL_BESIDE_CHUNKS = 400, 0.2e9, 50


class _CheckedShot:
    """What the checks need to know of a shot that can be read."""

    def __init__(self, reader: Reader, file: ShotFile, shot: Shot) -> None:
        layout, sample = reader.layout, reader.sample(file, shot)
        given, targets = sample["given"], sample[f"targets{layout.levels - 1}"]
        fluid = layout.fluid_cells(sample)
        self.has_flow, self.has_other_spacing = (
            reader.has_flow,
            not shot.onto and file.has_other_spacing(layout),
        )
        self.note = reader.walls and reader.walls.note()
        self.probe = probe(given)
        self.solid_share = 1 - float(fluid.mean())
        self.input_digests = tuple(hashlib.sha256(values.data).digest() for values in given)
        self.digest = *self.input_digests, hashlib.sha256(targets.data).digest()
        # The low and the high of each field; of a target, in the fluid.
        fields = [*given, *(target[fluid & self.has_flow] for target in targets)]
        ranges = np.array([(f.min(initial=np.inf), f.max(initial=-np.inf)) for f in fields], float)
        self.ranges = ranges + [[layout.offset(name)] for name in layout.given + layout.targets]
        flow = self.ranges[len(given) :][: len(layout.fields)]
        self.is_at_rest = self.has_flow and bool(layout.fields) and not flow.any()
        self.has_wall_between_cells = False
        if layout.masked and fluid.all():  # Is the cell nearest to a wall within the domain?
            sdf = given[layout.given.index(SDF)]
            on_edges = min(sdf.take([0, -1], axis).min() for axis in range(sdf.ndim))
            self.has_wall_between_cells = bool(sdf.min() < on_edges)
        self.warning = str(file.file.attribute("import_warning") or "")
        stored = shot.layout(layout)
        if not (stored.patched or shot.position) and (target := file.grid_field(stored)):
            self.warning = check_spacing(file, target, layout.dim) or self.warning


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubted: list[Shot] = field(default_factory=list)  # The first shot of each warning.
    read_notes: ReadNotes = field(default_factory=list)
    sound: dict[str, list[_CheckedShot]] = field(default_factory=dict)  # By split.


def check(found: Survey, workers: int) -> Findings:
    findings = Findings(sound={split: [] for split in found.shots})
    shots = found.all_shots
    results = dict(zip(shots, _read_all(shots, found.layout, workers), strict=True))
    readable = {shot: own for shot, own in results.items() if isinstance(own, _CheckedShot)}
    _check_shots(readable, found, findings)
    _check_fields(list(readable.values()), found.layout, findings)
    seen: dict[tuple[bytes, ...], tuple[str, Shot]] = {}
    for split, shots in found.shots.items():
        for shot in shots:
            if isinstance(result := results[shot], str):
                findings.faults.append(result)
                continue
            findings.sound[split].append(result)
            if result.note:
                findings.read_notes.append((f"Note: {result.note}", str(shot)))
            other_split, other = seen.setdefault(result.digest, (split, shot))
            if other_split != split:
                findings.faults.append(
                    f"{shot}: it is the same flow as {other}, so the {split} split shares it with "
                    f"the {other_split} split. Remove one."
                )
            elif other is not shot:
                findings.warnings.append(f"{shot} is the same flow as {other}, and counts twice.")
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
    if warning := twin_warning(found.shots, {shot: own.probe for shot, own in readable.items()}):
        findings.warnings.append(warning)
    resized = [shot for shot, own in readable.items() if own.has_other_spacing]
    warn(resized, " has other cell sizes than the first shots")
    warn(
        [shot for shot, own in readable.items() if own.has_wall_between_cells],
        " has an SDF and no solid cell",
        " Is its body smaller than a cell, or its distance without a sign?",
    )
    warned = [shot for shot, own in readable.items() if own.warning]
    if warned and not any(readable[warned[0]].warning in said for said in found.warnings):
        warn(warned, f": {readable[warned[0]].warning.removesuffix('.')}")
    resting = [shot for shot, own in readable.items() if own.is_at_rest]
    if len(resting) == sum(own.has_flow for own in readable.values()):
        text = "its targets are zero everywhere, so it holds no flow"
        findings.faults += [f"{shot}: {text}." for shot in resting]
    else:
        warn(resting, " has targets that are zero everywhere", " Is it at rest, or unwritten?")


def _check_fields(results: list[_CheckedShot], layout: Layout, findings: Findings) -> None:
    """Warn of fields from which nothing can be learnt."""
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
        if name in layout.numbers:
            if len(flows) > 1 and len({own.ranges[column, 0] for own in flows}) == 1:
                findings.warnings.append(f"The target {name} is the same number in every shot.")
        elif flows and all(own.ranges[column, 0] == own.ranges[column, 1] for own in flows):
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
                    results.append(_CheckedShot(reader, file, shot))
            except InputError as error:
                results.append(str(error))
    return results


def describe(found: Survey, findings: Findings, batch_size: int) -> list[str]:
    table = _table(found, findings)
    memory = _memory(found.layout, len(found.all_shots), batch_size)
    return [*reading_lines(found), "", *table, "", memory, *notes(found, findings)]


def reading_lines(found: Survey) -> list[str]:
    """How the set is read: its files, grid, fields, axes and walls."""
    layout, options = found.layout, found.options
    kind = "patched" if layout.patched else "plain"
    files = len({shot.path for shot in found.all_shots})
    lines = [
        f"Data: {options.data_dir}; files: {files}; {kind} layout"
        + ("; split by ratio." if found.by_ratio else "."),
        f"Grid: {grid_text(layout.grid)} cells on ({', '.join(axis_names(layout.dim))}); "
        f"levels: {layout.levels}.",
        *describe_grids(found.shots, layout),
        f"Fields: {', '.join(layout.inputs)} -> {', '.join(layout.targets)}.",
    ]
    shot = first_as_stored(found.all_shots)
    with suppress(InputError), closing(Reader(layout)) as reader, reader.opened(shot) as file:
        reader.sample(file, shot)
        if not layout.patched and (target := file.grid_field(layout)):
            stored = file.arrangement(target, layout.dim, patched=False)
            lines.append(_axes_line(stored, is_matlab=bool(target.attribute("MATLAB_class"))))
        if walls := reader.walls:
            reason = ", as fluid_side says" if layout.side_is_given else ""
            lines.append(f"Walls: the fluid is {walls.where}{reason}.")
    return lines


def _axes_line(stored: Arrangement, *, is_matlab: bool) -> str:
    axes = axis_names(len(stored.shape))
    shown = sorted(stored.order, reverse=is_matlab)  # MATLAB stores its first index last.
    order = ", ".join(axes[stored.order.index(axis)] for axis in shown)
    if stored.is_order_stated:
        parts = [f"stored as ({order})"]
    else:
        parts = [f"taken to be ({order}), since the file does not tell their order"]
    parts += [f"{axes[place]} descends, and is reversed" for place in stored.descending]
    if stored.spacing:
        parts.append(f"cells of {' x '.join(f'{step:.4g}' for step in stored.spacing)}")
    else:
        parts.append("cells taken to be of one size, for lack of coordinates")
    return f"Axes: {'; '.join(parts)}."


def notes(found: Survey, findings: Findings) -> list[str]:
    warnings = list(findings.warnings)
    if "train" not in found.shots:
        warnings.append("There are no training samples, so the set serves for inference only.")
    if not found.layout.masked:
        warnings.append("There is no SDF, so no cell counts as solid.")
    lines = note_lines(findings.read_notes) + [f"Note: {note}" for note in findings.notes]
    return lines + [f"Warning: {warning}" for warning in warnings]


def _table(found: Survey, findings: Findings) -> list[str]:
    names = found.layout.given + found.layout.targets
    columns = [["", "shots", "unreadable", "solid cells", *names]]
    for split, sound in findings.sound.items():
        count = len(found.shots[split])
        solid = np.mean([shot.solid_share for shot in sound]) if sound else math.nan
        ranges = (_range_text([shot.ranges[n] for shot in sound]) for n in range(len(names)))
        columns.append([split, str(count), str(count - len(sound)), f"{solid:.1%}", *ranges])
    widths = [max(map(len, column)) for column in columns]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)]


def _range_text(ranges: list[Array]) -> str:
    """The whole range, with enough digits to show the variation of a field far from zero."""
    low = min((own[0] for own in ranges), default=math.inf)
    high = max((own[1] for own in ranges), default=-math.inf)
    if not low <= high:
        return "-"
    share = (high - low) / max(abs(low), abs(high)) if low < high else 1.0
    digits = max(4, 3 - math.floor(math.log10(share)))
    return f"{low:.{digits}g} to {high:.{digits}g}"


def _memory(layout: Layout, samples: int, batch_size: int) -> str:
    data = samples * layout.sample_bytes()
    cells = batch_size * math.prod(layout.grid)
    work = _IDLE + min(cells * _PER_CELL, _CHUNK + cells * _PER_CELL_BESIDE_CHUNKS)
    return (
        f"Memory per rank, with the default network and batch_size {batch_size}: about "
        f"{(work + data) / 1e9:.2f} GB with the data held ({data / 1e9:.3g} GB), or "
        f"{(work + _TWO_WORKERS) / 1e9:.2f} GB streaming."
    )
