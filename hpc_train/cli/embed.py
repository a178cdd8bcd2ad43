"""The `embed` command."""

import math
from pathlib import Path
from typing import Any

import click

from hpc_train.cli.options import PATH, CommandWithSplits, model_options, option, parse_splits
from hpc_train.runs.options import parse_options
from hpc_train.util.errors import InputError
from hpc_train.util.extras import require


@click.command(cls=CommandWithSplits)
@click.argument("run", type=PATH)
@option(
    "--out",
    "--out_dir",
    type=PATH,
    help="A folder, by default RUN/embedding; or a .nc or .png file, with the other beside it.",
)
@option("--splits", default="", help="Any of train, validation, test; by default all.")
@option(
    "--color",
    "--color_by",
    help="rel_error (the default), split, solid_fraction, or a parameter of the shots such as Re.",
)
@option("--layer", help="The module whose output is read; by default the bottleneck.")
@option(
    "--perplexity",
    default=30.0,
    show_default=True,
    help="About how many neighbours of a sample t-SNE keeps close. It is lowered for small sets.",
)
@option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="The random seed of t-SNE.")
@model_options(("data_dir", "load_nth_state_file", "device", "trust_code"), with_defaults=False)
def embed(
    run: Path,
    out: Path | None,
    splits: str,
    color: str | None,
    layer: str | None,
    perplexity: float,
    seed: int,
    **flags: Any,
) -> None:
    """Map a flow data set's latent features by PCA and t-SNE.

    Writes a NetCDF file, and a picture coloured by error or by a parameter.
    """
    options = parse_options(flags | {"inference_mode": True})
    names = parse_splits("" if splits == "all" else splits)
    if not 1 <= perplexity < math.inf:
        raise InputError(f"--perplexity must be a number from 1 up, and is {perplexity:g}.")
    require("embed", "embed", "sklearn")

    from hpc_train.distributed.communicator import SerialCommunicator
    from hpc_train.distributed.placement import claim_device
    from hpc_train.runs.trained import load_run
    from hpc_train.serving.embed import embed_run

    device = claim_device(options.device, SerialCommunicator())
    changes = {"data_dir": flags["data_dir"], "trust_code": options.trust_code}
    embed_run(
        load_run(run, options.load_nth_state_file, device, **changes),
        splits=list(names),
        out=out,
        colour=color,
        layer=layer,
        perplexity=perplexity,
        seed=seed,
    )
