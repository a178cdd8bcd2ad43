"""Writing what `predict` finds, in the format that the file's name asks for."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np

from hpc_train.datasets.layout import SDF, Layout
from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array
from hpc_train.problems.conditions.rows import SOFTWARE, lists_cases
from hpc_train.problems.fields import velocity_columns
from hpc_train.problems.vtk_files import write_vtk
from hpc_train.runfiles.calibration import BOUNDS
from hpc_train.util.errors import InputError
from hpc_train.util.version import FORMAT_VERSION

NETCDF, VTK, PICTURE, TABLE = (".nc", ".h5"), (".vti", ".vtk"), (".png",), (".csv",)


@dataclass
class Answer:
    name: str
    fields: dict[str, Array]  # Named as in the prediction files.
    numbers: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def check_suffix(out: Path, layout: Layout, is_refined: bool) -> None:
    if out.suffix.lower() not in NETCDF + VTK + PICTURE + TABLE or out.is_dir():
        raise InputError(
            f"--out {out} must name a file that ends in .nc or .h5 (NetCDF), .vti or .vtk "
            "(ParaView), .png, or .csv."
        )
    if out.suffix.lower() in TABLE and not (layout.numbers or is_refined):
        raise InputError(
            "The run predicts only fields, so it gives no table or polar. Write a .nc or .vti "
            "file. Or train with the solver's forces among the targets, as in --targets "
            f"{','.join(layout.targets)},Cd,Cl; `generate` stores them as drag_coefficient and "
            "lift_coefficient."
        )
    if out.suffix.lower() in PICTURE and not layout.fields:
        raise InputError(f"--out {out}: the run predicts no field to draw. Name a .nc file.")


def output_paths(out: Path, names: Sequence[str]) -> list[Path]:
    """NetCDF and a table hold all cases. Otherwise each of several has a file named after it."""
    if out.suffix.lower() in NETCDF + TABLE or len(names) == 1:
        return [out]
    safe = [re.sub(r"[^\w.+-]", "_", name)[:100] for name in names]
    if len(set(safe)) < len(safe):
        safe = [f"{row}_{name}" for row, name in enumerate(safe)]
    return [out.with_name(f"{out.stem}_{name}{out.suffix}") for name in safe]


def write_case(path: Path, answer: Answer, layout: Layout, frame: Frame, reference: str) -> None:
    """A VTK file or a picture. `reference` says where any true flow comes from."""
    fields = answer.fields
    if path.suffix.lower() in VTK:
        write_vtk(path, frame, layout.grid, _vectors(fields, layout) | fields, answer.numbers)
        return
    from hpc_train.problems.painter import PredictedFlow, paint_flow  # Slow to import.
    from hpc_train.util.plotting.style import save_figure

    predicted, truth, deviation = (
        {name: fields[name + suffix] for name in layout.fields if name + suffix in fields}
        for suffix in ("_hat", "", "_std")
    )
    flow = PredictedFlow(frame, fields.get(SDF), predicted, truth, deviation)
    heading = [summary_of(answer), *(f"Warning: {text}" for text in answer.warnings)]
    metadata = {"format_version": str(FORMAT_VERSION), "Software": SOFTWARE}
    save_figure(paint_flow(flow, heading=heading, reference=reference), path, 110, metadata)


def is_prediction(path: Path) -> bool:
    """Whether `predict` wrote this file, which must then not be read again as its input."""
    with suppress(OSError):  # A file that cannot be read is named by its reader.
        if path.suffix.lower() in TABLE:
            return lists_cases(path)
        if path.suffix.lower() in PICTURE:
            with path.open("rb") as picture:  # Its text chunks come before the pixels.
                return f"tEXtSoftware\0{SOFTWARE}".encode() in picture.read(1024)
        if path.suffix.lower() in NETCDF:
            with h5py.File(path, "r") as file:
                return "outside_training" in file and "frame" in file.attrs
    return False


def summary_of(answer: Answer) -> str:
    texts = {
        "rel_error": "error {:.2%}",
        "estimated_error": "estimated error {:.2%}",
        "spread": "members' spread {:.2%}",
        "continuity_residual": "continuity residual {:.2%}",
        "solver_steps": "solver steps {:.0f}",
        "drag_coefficient": "drag coefficient {:.4g}",
        "lift_coefficient": "lift coefficient {:.3g}",
    }
    numbers = answer.numbers
    parts = [text.format(numbers[name]) for name, text in texts.items() if name in numbers]
    predicted = [name.removesuffix("_hat") for name in numbers if name.endswith("_hat")]
    parts[:0] = [
        f"{name} {numbers[f'{name}_hat']:.6g}{_interval(name, numbers)}" for name in predicted
    ]
    return f"{answer.name}: {', '.join(parts) or 'predicted'}"


def _interval(name: str, numbers: Mapping[str, float]) -> str:
    low, high = (numbers.get(name + end, math.nan) for end in BOUNDS)
    return f" (90%: {low:.4g} to {high:.4g})" if math.isfinite(low) else ""


def _vectors(fields: Mapping[str, Array], layout: Layout) -> dict[str, Array]:
    """`velocity_hat`, and `velocity` where there is a reference."""
    names = [layout.fields[n] for n in velocity_columns(layout.fields, layout.dim) or ()][::-1]
    flat = [np.zeros(layout.grid, np.float32)] * (3 - layout.dim)
    return {
        f"velocity{kind}": np.stack([*(fields[name + kind] for name in names), *flat], axis=-1)
        for kind in ("_hat", "")
        if names and names[0] + kind in fields
    }
