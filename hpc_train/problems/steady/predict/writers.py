"""Writing what `predict` finds, in the format that the file's name asks for."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpc_train.datasets.layout import Layout
from hpc_train.geometry.grids import Array
from hpc_train.problems.steady.fields import velocity_columns
from hpc_train.problems.steady.predict.vtk_files import write_vtk
from hpc_train.runfiles.predictions import Schema, prediction_file
from hpc_train.util.errors import InputError
from hpc_train.util.netcdf import Attribute

NETCDF, VTK, PICTURE = (".nc", ".h5"), (".vti", ".vtk"), (".png",)


@dataclass
class Answer:
    name: str
    fields: dict[str, Array]  # Named as in the prediction files.
    numbers: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def check_suffix(out: Path) -> None:
    if out.suffix.lower() not in NETCDF + VTK + PICTURE or out.is_dir():
        raise InputError(
            f"--out {out} must name a file that ends in .nc or .h5 (NetCDF), .vti or .vtk "
            "(ParaView), or .png."
        )


def output_paths(out: Path, names: Sequence[str]) -> list[Path]:
    """NetCDF holds all cases. Otherwise each of several has its own file, named after it."""
    if out.suffix.lower() in NETCDF or len(names) == 1:
        return [out]
    safe = [re.sub(r"[^\w.+-]", "_", name)[:100] for name in names]
    if len(set(safe)) < len(safe):
        safe = [f"{row}_{name}" for row, name in enumerate(safe)]
    return [out.with_name(f"{out.stem}_{name}{out.suffix}") for name in safe]


@contextmanager
def answer_writer(
    out: Path,
    names: Sequence[str],
    layout: Layout,
    schema: Schema,
    attributes: Mapping[str, Attribute],
) -> Iterator[Callable[[Answer], None]]:
    """Yield the function that takes the answers, in the order of `names`."""
    if out.suffix.lower() in NETCDF:
        with prediction_file(out, len(names), schema, attributes) as file:

            def append(answer: Answer) -> None:
                gap = np.full(layout.grid, np.nan, np.float32)
                rows = {name: answer.fields.get(name, gap)[None] for name in schema.fields}
                rows |= {n: np.array([answer.numbers.get(n, np.nan)]) for n in schema.scores}
                file.append([answer.name], rows)

            yield append
        return
    paths = iter(output_paths(out, names))

    def write(answer: Answer) -> None:
        if out.suffix.lower() in VTK:
            fields = _vectors(answer.fields, layout) | answer.fields
            write_vtk(next(paths), schema.frame, layout.grid, fields, answer.numbers)
            return
        from hpc_train.problems.steady.predict.picture import draw_answer  # Slow to import.

        lines = [summary_of(answer), *(f"Warning: {text}" for text in answer.warnings)]
        reference = str(attributes.get("reference"))
        draw_answer(next(paths), lines, answer.fields, layout, schema.frame, reference)

    yield write


def summary_of(answer: Answer) -> str:
    texts = {
        "rel_error": "error {:.2%}",
        "spread": "members' spread {:.2%}",
        "continuity_residual": "continuity residual {:.2%}",
        "solver_steps": "solver steps {:.0f}",
        "drag_coefficient": "drag coefficient {:.4g}",
        "lift_coefficient": "lift coefficient {:.3g}",
    }
    numbers = answer.numbers
    parts = [text.format(numbers[name]) for name, text in texts.items() if name in numbers]
    return f"{answer.name}: {', '.join(parts) or 'predicted'}"


def _vectors(fields: Mapping[str, Array], layout: Layout) -> dict[str, Array]:
    """`velocity_hat`, and `velocity` where there is a reference."""
    names = [layout.targets[n] for n in velocity_columns(layout.targets, layout.dim) or ()][::-1]
    flat = [np.zeros(layout.grid, np.float32)] * (3 - layout.dim)
    return {
        f"velocity{kind}": np.stack([*(fields[name + kind] for name in names), *flat], axis=-1)
        for kind in ("_hat", "")
        if names and names[0] + kind in fields
    }
