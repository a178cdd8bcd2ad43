"""The time steps that a .pvd or a .series file lists."""

import json
import math
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from hpc_train.importers.meshes.loading import elements
from hpc_train.importers.sources import SourceError, damaged, reading

SERIES = (".series", ".pvd")


class _Row(NamedTuple):
    time: float
    file: str
    name: str = ""
    part: str = ""


class Step(NamedTuple):
    time: float  # Or the number in the file's name, if no series lists it.
    path: Path
    parts: tuple[tuple[str, Path], ...] = ()  # If it has several files: each with its name, if any.


def listed_steps(series: Path) -> list[Step]:
    """In the order of their times."""
    by_time = defaultdict(list)
    with reading(series):
        try:
            # A solver that was restarted may list a file again.
            rows = list(dict.fromkeys(_rows(series)))
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(error) from None
        if not rows:
            raise SourceError("it lists no file. Did the solver write a time step?")
        for row in rows:
            if not math.isfinite(row.time):
                raise SourceError(f"it lists {row.file} at the time {row.time}. Correct that.")
            by_time[row.time].append(row)
        for time, own in by_time.items():
            if len({(row.name, row.part) for row in own}) < len(own):
                raise SourceError(
                    f"it lists several files for the time {time:g}, and not as different parts. "
                    "If the solver was restarted, remove the earlier entries."
                )
    steps = []
    for time, own in sorted(by_time.items()):
        own.sort(key=lambda row: (len(row.part), row.part, row.name))
        parts = tuple((row.name, _path(series, row.file)) for row in own)
        steps.append(Step(time, parts[0][1], parts if parts[1:] else ()))
    return steps


def _rows(series: Path) -> list[_Row]:
    if series.suffix.lower() != ".pvd":
        listed = json.loads(series.read_bytes())["files"]
        return [_Row(float(step["time"]), str(step["name"])) for step in listed]
    rows = (element.attrib for element in elements(series) if element.tag == "DataSet")
    return [
        _Row(
            float(row.get("timestep", 0)),
            row["file"],
            row.get("name") or row.get("group", ""),
            row.get("part", ""),
        )
        for row in rows
    ]


def _path(series: Path, name: str) -> Path:
    if re.fullmatch(r"_\d+", name):  # `foamToVTK -legacy` of v1912 lists `_100` for case_100.vtk.
        name = f"{series.name.removesuffix('.vtk.series')}{name}.vtk"
    path = series.parent / name
    return path if path.exists() else series.parent / name.replace("\\", "/")  # From Windows.
