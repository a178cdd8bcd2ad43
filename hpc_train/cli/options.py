"""What the commands share: flags for the options, the layout of `--help`, and `--ranks`."""

import gc
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import click

from hpc_train.config.groups import OptionGroup
from hpc_train.distributed.launch import detect_launch
from hpc_train.distributed.spawn import run_ranks
from hpc_train.runfiles.paths import SPLITS
from hpc_train.runs.options import Options
from hpc_train.util.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])

_SINGLE_DASH = ("data_dir", "state_file_dir")  # As the published AMR-Net scripts spell them.


class _UserPath(click.Path):
    """Expands `~`, which a shell leaves alone in `--out=~/x` and within quotes."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)


PATH = _UserPath(path_type=Path)


class Option(click.Option):
    """Takes `--batch-size` for `--batch_size`, and lists only the latter."""

    def __init__(self, declarations: Iterable[str], **settings: Any) -> None:
        super().__init__(list(declarations), **settings)
        self._listed = self.opts[:], self.secondary_opts[:]
        for spellings in (self.opts, self.secondary_opts):
            spellings += [name.replace("_", "-") for name in spellings if "_" in name]
        if self.name in _SINGLE_DASH:
            self.opts.append(f"-{self.name}")

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        accepted = self.opts, self.secondary_opts
        self.opts, self.secondary_opts = self._listed
        try:
            return super().get_help_record(ctx)
        finally:
            self.opts, self.secondary_opts = accepted


def has_published_spelling() -> bool:
    """Whether the command line spells an option with one dash, as only AMR-Net scripts do."""
    words = {word.partition("=")[0] for word in click.get_current_context().obj}
    return any(f"-{name}" in words for name in _SINGLE_DASH)


def option(*declarations: str, **settings: Any) -> Callable[[F], F]:
    return click.option(*declarations, cls=Option, **settings)


site_option = option(
    "--site",
    type=PATH,
    envvar="HPC_TRAIN_SITE",
    show_envvar=True,
    help="A YAML file with the cluster's modules, environment and default resources.",
)


def model_options(
    names: Iterable[str], *, with_defaults: bool = True, group: type[OptionGroup] = Options
) -> Callable[[F], F]:
    """Add a flag for each of these options. Its value is None or text, for `group` to check."""

    def decorate(command: F) -> F:
        for name in reversed(list(names)):
            is_switch = group.model_fields[name].annotation is bool
            command = option(
                f"--{name}/--no_{name}" if is_switch else f"--{name}",
                default=None,
                metavar="VALUE",
                help=_help_text(group, name, with_default=with_defaults),
                hidden=group.traits(name).hidden,
            )(command)
        return command

    return decorate


def _help_text(group: type[OptionGroup], name: str, *, with_default: bool) -> str:
    field = group.model_fields[name]
    text, default = str(field.description), group.traits(name).default_text or field.default
    if choices := _choices(field.annotation):
        text += f" One of: {', '.join(choices)}."
    if isinstance(default, bool):
        default = "on" if default else "off"
    return f"{text}  [default: {default}]" if with_default and default is not None else text


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [str(choice) for choice in get_args(annotation)]
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def launch_if_asked(ranks: int | None, *, stoppable: bool = False) -> None:
    """Start this command again on `ranks` local ranks and exit, unless this is one of them."""
    launch = detect_launch()
    if launch.size > 1 and ranks not in (None, launch.size):
        raise InputError(
            f"--ranks is {ranks}, but the launcher started {launch.size}. Leave it out."
        )
    if launch.size == 1 and ranks is not None and ranks > 1:
        context = click.get_current_context()
        context.exit(run_ranks(["-m", "hpc_train", *context.obj], ranks, stoppable=stoppable))


class CommandWithSplits(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Lets `--splits train test` stand for `--splits train,test`."""
        joined: list[str] = []
        for word in args:
            if joined[-2:-1] == ["--splits"] and word in (*SPLITS, "val"):
                joined[-1] += f",{word}"
            else:
                joined.append(word)
        return super().parse_args(ctx, joined)


def parse_splits(text: str) -> tuple[str, ...]:
    names = ["validation" if n == "val" else n for n in text.replace(",", " ").split()]
    if unknown := [name for name in names if name not in SPLITS]:
        raise InputError(f"--splits: '{unknown[0]}' is none of {', '.join(SPLITS)}.")
    return tuple(names)


@contextmanager
def importing_torch() -> Iterator[None]:
    """Save a second: keep the garbage collector from scanning torch's long-lived objects."""
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class CommandWithGroups(click.Command):
    """Lists the command's own options, the common training options, and then each group."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = [flag for flag in self.get_params(ctx) if isinstance(flag, click.Option)]
        rows = {flag.name: row for flag in flags if (row := flag.get_help_record(ctx))}
        sections = {
            "Options": [name for name in rows if name not in Options.model_fields],
            "Common training options": Options.names_with("common"),
            **Options.groups(),
        }
        for title, names in sections.items():
            if listed := [rows.pop(name) for name in names if name in rows]:
                with formatter.section(title):
                    formatter.write_dl(listed)
        formatter.write_paragraph()
        formatter.write_text(
            "The defaults are those of a new run with the preset fast and the default optimiser. "
            "A run that resumes keeps its own values."
        )


class GroupWithSections(click.Group):
    """Lists its commands under headings and in the order given, where click would sort them."""

    def __init__(self, sections: Mapping[str, Sequence[click.Command]], **settings: Any) -> None:
        commands = [command for section in sections.values() for command in section]
        super().__init__(commands=commands, **settings)
        self._sections = sections

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))  # So that the columns of all sections line up.
        for title, commands in self._sections.items():
            with formatter.section(title):
                shown = [command for command in commands if not command.hidden]
                formatter.write_dl([(f"{c.name:{width}}", c.get_short_help_str(99)) for c in shown])
