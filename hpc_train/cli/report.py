"""The `report` command."""

from pathlib import Path

import click

from hpc_train.cli.options import PATH, option
from hpc_train.distributed.launch import detect_launch


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=PATH)
@option("--out", type=PATH, help="The page; by default RUN/report.html, or here for several runs.")
@option("--figures", type=PATH, help="A folder in which to save each figure as PNG and PDF.")
@option("--scores", type=PATH, help="A .csv file for the scores of each sample.")
def report(
    runs: tuple[Path, ...], out: Path | None, figures: Path | None, scores: Path | None
) -> None:
    """Write one HTML page on a run, several runs, or a study.

    It needs only the result files, and works while a run is going.
    """
    if detect_launch().rank:
        return
    from hpc_train.report.writing import write_report

    write_report(runs, out, figures, scores)
