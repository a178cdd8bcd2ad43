"""What `check` says of a data set."""

import math

from hpc_train.data.check import Findings
from hpc_train.data.layout import Layout, grid_text
from hpc_train.data.survey import Survey

# Fitted to the default network's peaks on a CPU, at 128^2 and 1024^2 cells.
_IDLE, _TWO_WORKERS = 0.33e9, 0.33e9
_A_CELL, _CHUNK, _A_CELL_BESIDE_CHUNKS = 400, 0.2e9, 50


def describe(found: Survey, findings: Findings) -> list[str]:
    memory = _memory(found.layout, len(found.all_shots), found.options.batch_size)
    return [
        *reading_lines(found),
        "",
        *_table(found, findings),
        "",
        memory,
        *notes(found, findings),
    ]


def reading_lines(found: Survey) -> list[str]:
    """What the set is taken to be."""
    layout, options = found.layout, found.options
    kind = "patched" if layout.patched else "plain"
    files = len({shot.path for shot in found.all_shots})
    return [
        f"Data: {options.data_dir}; files: {files}; {kind} layout"
        + ("; split by ratio." if found.by_ratio else "."),
        f"Grid: {grid_text(layout.grid)} cells on ({', '.join('zyx'[-layout.dim :])}); "
        f"levels: {layout.levels}.",
        f"Fields: {', '.join(layout.inputs)} -> {', '.join(layout.targets)}.",
    ]


def notes(found: Survey, findings: Findings) -> list[str]:
    warnings = list(findings.warnings)
    if "train" not in found.shots:
        warnings.append("There are no training samples, so the set serves for inference only.")
    if not found.layout.masked:
        warnings.append("There is no SDF, so no cell counts as solid.")
    return findings.remarks.lines() + [f"Warning: {warning}" for warning in warnings]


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
        rows.append([name, *("{:.4g} to {:.4g}".format(*r) if r else "-" for r in ranges)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _memory(layout: Layout, samples: int, batch_size: int) -> str:
    data = samples * layout.sample_bytes()
    cells = batch_size * math.prod(layout.grid)
    work = _IDLE + min(cells * _A_CELL, _CHUNK + cells * _A_CELL_BESIDE_CHUNKS)
    return (
        f"Memory a rank, with the default network and batch_size {batch_size}: about "
        f"{(work + data) / 1e9:.2f} GB with the data held ({data / 1e9:.3g} GB), or "
        f"{(work + _TWO_WORKERS) / 1e9:.2f} GB streaming."
    )
