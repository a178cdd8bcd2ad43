"""The layout of `--help`: options and commands under headings."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from hpc_train.runs.options import Options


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
