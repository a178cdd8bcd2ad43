"""The `hpc-train` program. Commands import torch only when they run."""

import sys
from collections.abc import Sequence

import click

from hpc_train.cli import batch, datasets, generate, optimise, start, study, trained, training
from hpc_train.cli.options import GroupWithSections
from hpc_train.distributed.spawn import die_with_parent
from hpc_train.distributed.world import fail
from hpc_train.runs import trust
from hpc_train.util.errors import InputError, RunError, suggest
from hpc_train.util.version import __version__

_COMMANDS = {
    "Get started": (start.demo, start.doctor, start.install_horovod),
    "Prepare data": (
        datasets.import_,
        generate.generate,
        datasets.check,
        datasets.pack,
        generate.validate_solver,
    ),
    "Train": (training.train, study.study, batch.submit, batch.status, batch.stop),
    "Use a trained run": (
        training.infer,
        trained.report,
        trained.predict,
        optimise.optimise,
        optimise.optimize,
        trained.export,
        trained.embed,
    ),
    "In your own batch scripts": (batch.requeue, batch.srun),
}


@click.group(
    cls=GroupWithSections,
    sections=_COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="hpc-train")
@click.pass_context
def program(context: click.Context) -> None:
    """Train flow surrogates, in one process or on many ranks.

    `hpc-train COMMAND --help` describes a command.
    """
    context.with_resource(trust.command_scope())


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit status: 0 finished or stopped cleanly, 2 input refused, 1 failed."""
    die_with_parent()
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        status = program.main(words, "hpc-train", standalone_mode=False, obj=words)
    except click.UsageError as error:
        fail(InputError(_usage_text(error)))
    except click.Abort:
        fail(RunError("Interrupted."))
    except Exception as error:
        fail(error, _options_of(words))
    else:
        sys.exit(status or 0)


def _usage_text(error: click.UsageError) -> str:
    if isinstance(error, click.NoSuchOption) and error.ctx:
        known = [parameter.opts[0] for parameter in error.ctx.command.params]
        return f"unknown option '{error.option_name}'.{suggest(error.option_name, known)}"
    command = error.ctx.command_path if error.ctx else "hpc-train"
    return f"{error.format_message()} See `{command} --help`."


def _options_of(words: list[str]) -> list[str] | None:
    """The options that an error may suggest. None for a hidden command, which no user typed."""
    command: click.Command = program
    for word in words[:2]:
        command = getattr(command, "commands", {}).get(word, command)
    return None if command.hidden else [str(parameter.name) for parameter in command.params]
