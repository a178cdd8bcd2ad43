"""The commands that check and pack a data set."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hpc_train.cli.options import model_options, option
from hpc_train.distributed.launch import detect_launch, usable_cores
from hpc_train.runs.options import parse_options
from hpc_train.util.errors import InputError

if TYPE_CHECKING:
    from hpc_train.datasets.detect_layout import Survey
    from hpc_train.datasets.shot_file import Shot

_READING = ("inputs", "targets", "rename", "fluid_side", "dim")
_unlabelled = option("--unlabelled", is_flag=True, help="Training shots may have geometry alone.")


def _picture_path(
    context: click.Context, option: click.Parameter, path: Path | None
) -> Path | None:
    if path is None:
        return None
    path = path.expanduser()
    if path.suffix.lower() != ".png" or path.is_dir():
        raise InputError(f"--plot is {path}, and must name a file that ends in .png.")
    return path


plot_option = option(
    "--plot",
    type=click.Path(path_type=Path),
    metavar="FILE.png",
    callback=_picture_path,
    help="Draw the walls, solids and fields of a few shots, as training sees them.",
)


@click.command()
@click.argument("data", type=click.Path(path_type=Path))
@model_options((*_READING, "validation_ratio", "test_ratio", "batch_size"))
@_unlabelled
@option("--workers", type=click.IntRange(min=1), help="Reading processes; by default one a core.")
@plot_option
def check(data: Path, workers: int | None, plot: Path | None, **flags: Any) -> None:
    """Read every shot in DATA, describe the set, and name each bad file."""
    from hpc_train.datasets import check as checking
    from hpc_train.datasets.description import describe, notes
    from hpc_train.datasets.detect_layout import UnreadableSetError
    from hpc_train.distributed.console import say

    try:
        found = _survey(data, flags)
    except UnreadableSetError as error:
        faults = error.faults
    else:
        found = _with_offsets(found)
        findings = checking.check(found, workers or len(usable_cores()))
        batch_size = parse_options({"batch_size": flags["batch_size"]}).batch_size
        say("\n".join(describe(found, findings, batch_size)))
        faults = findings.faults
        if plot and any(findings.sound.values()):
            _draw(found, plot, notes(found, findings), findings.doubted)
    if faults:
        raise InputError("\n  ".join([f"bad shots in {data}: {len(faults)}", *faults]))
    if findings.warnings or found.warnings:
        say("Every shot can be read, but see the warnings.")
    else:
        say("Every shot is sound.")


@click.command(context_settings={"show_default": True})
@click.argument("data", type=click.Path(path_type=Path))
@click.argument("packed", type=click.Path(path_type=Path))
@option(
    "--file_size", type=click.FloatRange(1e-6, 1000), default=1.0, help="The most GB in one file."
)
@model_options(_READING)
@_unlabelled
def pack(data: Path, packed: Path, file_size: float, **flags: Any) -> None:
    """Copy the shots in DATA into a few large files in the new folder PACKED."""
    from hpc_train.datasets import pack as packing
    from hpc_train.distributed.console import say

    if not file_size > 0:
        raise InputError("--file_size must be a number.")
    found = _survey(data, flags)
    files, left_out = packing.pack(found, packed.expanduser(), file_size * 1e9)
    say(f"Packed {len(found.all_shots)} shots into {packed}; files: {files}.")
    if left_out:
        say(f"Left out, as no field on the grid and no number: {', '.join(sorted(left_out))}.")


def plot_set(folder: Path, picture: Path, notes: Sequence[str] = ()) -> None:
    """Draw a few shots of a set that needs no reading options. `notes` go on the picture."""
    _draw(_with_offsets(_survey(folder, {"unlabelled": False})), picture, notes)


def _with_offsets(found: "Survey") -> "Survey":
    """As in a new run, so that float32 keeps the variation of a field such as absolute pressure."""
    from hpc_train.datasets.offsets import with_offsets

    return replace(found, layout=with_offsets(found.layout, found.all_shots))


def _draw(
    found: "Survey", picture: Path, notes: Sequence[str], first: Sequence["Shot"] = ()
) -> None:
    from hpc_train.distributed.console import say
    from hpc_train.problems.steady.set_picture import draw_set
    from hpc_train.util.atomic import make_folder

    make_folder(picture.parent)
    draw_set(picture, found, notes, first)
    say(f"Drew a few shots in {picture}.")


def _survey(data: Path, flags: dict[str, Any]) -> "Survey":
    from hpc_train.datasets.detect_layout import survey

    if detect_launch().size > 1:
        raise InputError("This command is one process. Start it without a launcher.")
    unlabelled = flags.pop("unlabelled")
    return survey(parse_options(flags | {"data_dir": data}), unlabelled=unlabelled)
