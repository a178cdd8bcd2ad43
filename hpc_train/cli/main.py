"""The `hpc-train` program. Commands import torch only when they run."""

import sys
from collections.abc import Sequence

import click

from hpc_train.cli import (
    batch,
    datasets,
    demo,
    embed,
    export,
    generate,
    importing,
    predict,
    report,
    setup,
    study,
    training,
    validation,
)
from hpc_train.distributed.ancestors import die_with_parent
from hpc_train.runs import trust
from hpc_train.util.errors import InputError, RunError, suggest
from hpc_train.util.version import __version__


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="hpc-train")
@click.pass_context
def program(context: click.Context) -> None:
    """Train flow surrogates on HDF5 snapshots, on one process or over many ranks."""
    context.with_resource(trust.command_scope())


for _command in (
    demo.demo,
    generate.generate,
    validation.validate_solver,
    importing.import_,
    datasets.check,
    datasets.pack,
    training.train,
    training.infer,
    predict.predict,
    report.report,
    study.study,
    embed.embed,
    export.export,
    batch.submit,
    batch.status,
    batch.stop,
    batch.requeue,
    batch.srun,
    setup.doctor,
    setup.install_horovod,
):
    program.add_command(_command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit status: 0 finished or stopped cleanly, 2 input refused, 1 failed."""
    die_with_parent()
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        status = program.main(words, "hpc-train", standalone_mode=False, obj=words)
    except click.UsageError as error:
        _fail(InputError(_usage_text(error)))
    except click.Abort:
        _fail(RunError("Interrupted."))
    except Exception as error:
        _fail(error, _options_of(words))
    else:
        sys.exit(status or 0)


def _usage_text(error: click.UsageError) -> str:
    if isinstance(error, click.NoSuchOption) and error.ctx:
        known = [parameter.opts[0] for parameter in error.ctx.command.params]
        return f"unknown option '{error.option_name}'.{suggest(error.option_name, known)}"
    command = error.ctx.command_path if error.ctx else "hpc-train"
    return f"{error.format_message()} See `{command} --help`."


def _options_of(words: list[str]) -> list[str] | None:
    """None for a hidden command, which trains on behalf of another."""
    command: click.Command = program
    for word in words[:2]:
        command = getattr(command, "commands", {}).get(word, command)
    return None if command.hidden else [str(parameter.name) for parameter in command.params]


def _fail(error: Exception, options: list[str] | None = None) -> None:
    from hpc_train.distributed.world import fail

    fail(error, options)
