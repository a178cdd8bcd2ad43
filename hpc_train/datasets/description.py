"""The text that `check` prints about a data set."""

import math
from contextlib import closing, suppress

from hpc_train.datasets.axes import Arrangement
from hpc_train.datasets.check import Findings
from hpc_train.datasets.detect_layout import Survey
from hpc_train.datasets.layout import Layout, grid_text
from hpc_train.datasets.reader import Reader
from hpc_train.geometry.grids import axis_names
from hpc_train.util.errors import InputError

# Bytes, fitted to the default network's peak memory on a CPU, at 128^2 and 1024^2 cells.
_IDLE, _TWO_WORKERS = 0.33e9, 0.33e9
_PER_CELL, _CHUNK, _PER_CELL_BESIDE_CHUNKS = 400, 0.2e9, 50


def describe(found: Survey, findings: Findings, batch_size: int) -> list[str]:
    table = _table(found, findings)
    memory = _memory(found.layout, len(found.all_shots), batch_size)
    return [*reading_lines(found), "", *table, "", memory, *notes(found, findings)]


def reading_lines(found: Survey) -> list[str]:
    """How the set is read: its files, grid, fields, axes and walls."""
    layout, options = found.layout, found.options
    kind = "patched" if layout.patched else "plain"
    files = len({shot.path for shot in found.all_shots})
    return [
        f"Data: {options.data_dir}; files: {files}; {kind} layout"
        + ("; split by ratio." if found.by_ratio else "."),
        f"Grid: {grid_text(layout.grid)} cells on ({', '.join('zyx'[-layout.dim :])}); "
        f"levels: {layout.levels}.",
        f"Fields: {', '.join(layout.inputs)} -> {', '.join(layout.targets)}.",
        *_decisions(found),
    ]


def _decisions(found: Survey) -> list[str]:
    """How the axes and the walls of the first shot are read."""
    layout, shot, lines = found.layout, found.all_shots[0], []
    with suppress(InputError), closing(Reader(layout)) as reader, reader.opened(shot) as file:
        reader.sample(file, shot)
        if not layout.patched and (target := file.find(layout.targets[0])):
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
    lines = findings.read_notes.lines() + [f"Note: {note}" for note in findings.notes]
    return lines + [f"Warning: {warning}" for warning in warnings]


def _table(found: Survey, findings: Findings) -> list[str]:
    layout, splits = found.layout, list(found.shots)
    rows = [
        ["", *splits],
        ["shots", *(str(len(found.shots[split])) for split in splits)],
        ["unreadable", *(str(len(found.shots[s]) - findings.sound[s]) for s in splits)],
        ["solid cells", *(f"{findings.solid_share.get(s, math.nan):.1%}" for s in splits)],
    ]
    for name in layout.given + layout.targets:
        ranges = (findings.ranges.get(split, {}).get(name) for split in splits)
        rows.append([name, *(_range_text(*r) if r else "-" for r in ranges)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _range_text(low: float, high: float) -> str:
    """A range, with enough digits to show the variation of a field that is far from zero."""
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
