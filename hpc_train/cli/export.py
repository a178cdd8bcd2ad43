"""The `export` command."""

from pathlib import Path
from typing import Any

import click

from hpc_train.cli.options import PATH, model_options, option
from hpc_train.runfiles.ensemble import Ensemble
from hpc_train.runs.options import parse_options
from hpc_train.studies.study import Study, is_study
from hpc_train.util.errors import InputError
from hpc_train.util.extras import require


@click.command()
@click.argument("run", type=PATH)
@option(
    "--out",
    type=PATH,
    required=True,
    help="The file to write: FILE.onnx for ONNX Runtime, or FILE.pt2 for torch.export.load.",
)
@model_options(("load_nth_state_file", "trust_code"), with_defaults=False)
def export(run: Path, out: Path, **flags: Any) -> None:
    """Write a model that runs without this package.

    RUN is a run's folder or an ensemble's. A flow model takes and returns (batch, field, y, x) in
    physical units. The model of your own task has a tensor for each input and each target. The
    file is checked against the run before it is kept.
    """
    options = parse_options(flags | {"inference_mode": True})
    run, out = run.absolute(), out.absolute()
    if out.is_dir():
        raise InputError(f"--out: {out} is a folder. Name a file, such as {out / 'model.onnx'}.")
    if out.suffix.lower() not in (".onnx", ".pt2"):
        raise InputError(f"--out must end in .onnx or .pt2, and is {out.name}.")
    if out.suffix.lower() == ".onnx":
        require("onnx", "Export to ONNX", "onnx", "onnxscript", "onnxruntime")
    if is_study(run):
        if (kind := Study.read(run).kind) != "ensemble":
            raise InputError(f"{run} holds a {kind} study. Name one of its members.")
        Ensemble.read(run)  # Refuses one that is not calibrated yet.

    from hpc_train.serving.export import export_run

    export_run(run, out, options.load_nth_state_file, options.trust_code)
