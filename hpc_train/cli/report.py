"""The `report` command."""

from pathlib import Path

import click

from hpc_train.cli.options import option
from hpc_train.distributed.launch import detect_launch

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=_PATH)
@option("--out", type=_PATH, help="The page; by default RUN/report.html, or here for several runs.")
@option("--figures", type=_PATH, help="A folder in which to save each figure as PNG and PDF.")
@option("--scores", type=_PATH, help="A .csv file for the scores of each sample.")
def report(
    runs: tuple[Path, ...], out: Path | None, figures: Path | None, scores: Path | None
) -> None:
    """Write one HTML page on a run, several runs, or a study.

    It needs only the result files, and works while a run is going.
    """
    if detect_launch().rank:
        return
    from hpc_train.report.writing import write_report

    out, figures, scores = (path and path.expanduser() for path in (out, figures, scores))
    write_report([run.expanduser() for run in runs], out, figures, scores)
