"""Write the reference pages on commands, options and Python from the code. `make docs` runs it.

The pages are kept in git, so that they can be read without building the site.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import click

import hpc_train
from hpc_train.cli.main import program
from hpc_train.runs.options import Options

FOLDER = Path(__file__).parent / "reference"
NOTICE = (
    "<!-- Written from the code by docs/write_reference.py. Edit the code, then `make docs`. -->"
)

COMMANDS_INTRODUCTION = """\
`hpc-train` and `python -m hpc_train` are the same program, and `hpc-train COMMAND --help` prints
what this page says. A flag may have dashes for its underscores, as in `--batch-size`.

The exit status is 0 if the command finished or stopped cleanly, 2 if its input was refused, and 1
if it failed."""

OPTIONS_INTRODUCTION = """\
An option has the same name as a flag (`--batch_size 8`), in a job file (`batch_size: 8`) and in
Python (`batch_size=8`). The command line overrides the job file. `--no_NAME` turns a switch off.
On the command line a list is written `a,b`, and a mapping `a=1,b=2`. The defaults are those of the
preset `fast`.

The last column says what happens to an option when a run [resumes](../how-to/resume.md):"""

RESUME_RULES = {
    "fixed": ("Fixed", "It must keep its value. Inference ignores it."),
    "model": ("Model", "It must keep its value, in inference too: the weights depend on it."),
    "free": ("Free", "It may change. If it is left out, the run keeps its value."),
    "budget": ("May grow", "A larger value extends the run."),
    "start": ("One start", "It holds for this start only, and the run does not store it."),
}

PYTHON_INTRODUCTION = """\
These names, imported from `hpc_train`, are the whole public interface. The modules inside the
package may change. [Training](../how-to/train.md), [predicting](../how-to/predict.md) and
[extending](../how-to/extend.md) have examples."""


def pages() -> dict[Path, str]:
    """The text that each page should have."""
    blocks = {"commands": commands_page(), "options": options_page(), "python": python_page()}
    return {
        FOLDER / f"{name}.md": "\n\n".join(filter(None, [NOTICE, *page])) + "\n"
        for name, page in blocks.items()
    }


def commands_page() -> Iterator[str]:
    yield from ("# Commands", COMMANDS_INTRODUCTION)
    contexts = list(visible_commands(click.Context(program, info_name="hpc-train")))
    names = [context.command_path.removeprefix("hpc-train ") for context in contexts]
    rows = [
        (f"[`{name}`](#{name.replace(' ', '-')})", context.command.get_short_help_str(limit=200))
        for name, context in zip(names, contexts, strict=True)
    ]
    yield table(("Command", "Purpose"), rows)
    for name, context in zip(names, contexts, strict=True):
        yield f"## {name}"
        yield from describe_command(context)


def visible_commands(parent: click.Context) -> Iterator[click.Context]:
    for name, command in getattr(parent.command, "commands", {}).items():
        if not command.hidden:
            context = click.Context(command, parent, name, **command.context_settings)
            yield context
            yield from visible_commands(context)


def describe_command(context: click.Context) -> Iterator[str]:
    command = context.command
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    yield f"```text\n{usage}\n```"
    yield inspect.cleandoc(command.help or "")
    flags = [flag for flag in command.params if isinstance(flag, click.Option)]
    # A command that takes most of the training options links to their page.
    if sum(flag.name in Options.model_fields for flag in flags) > len(Options.model_fields) / 2:
        yield "It takes the [training options](options.md)."
        flags = [flag for flag in flags if flag.name not in Options.model_fields]
    if records := list(filter(None, (flag.get_help_record(context) for flag in flags))):
        yield table(("Flag", "Meaning"), [(f"`{flag}`", text) for flag, text in records])


def options_page() -> Iterator[str]:
    yield from ("# Options", OPTIONS_INTRODUCTION)
    yield table(("On resuming", "Meaning"), RESUME_RULES.values())
    hidden = [name for name in Options.model_fields if Options.traits(name).hidden]
    for title, names in Options.groups().items():
        if listed := [name for name in names if name not in hidden]:
            yield from (f"## {title}", option_table(listed))
    yield "## Hidden options"
    yield "`--help` leaves these out. They keep runs from earlier versions working."
    yield option_table(hidden)


def option_table(names: Iterable[str]) -> str:
    rows = []
    for name in names:
        field, traits = Options.model_fields[name], Options.traits(name)
        meaning = field.description
        if values := choices(field.annotation):
            meaning = f"{meaning} One of {', '.join(f'`{value}`' for value in values)}."
        default = traits.default_text or default_text(field.default)
        rows.append((f"`{name}`", default, meaning, RESUME_RULES[traits.resume][0]))
    return table(("Option", "Default", "Meaning", "On resuming"), rows)


def choices(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in choices(part)]


def default_text(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "" if value is None else f"`{value}`"


def python_page() -> Iterator[str]:
    yield from ("# Python", PYTHON_INTRODUCTION)
    public = {name: getattr(hpc_train, name) for name in sorted(hpc_train.__all__)}
    # The objects that a function hands to the user, whose classes need no import.
    related = {
        "get_trainer": {"trainer": get_args(get_type_hints(hpc_train.get_trainer)["return"])[-1]},
        "load_surrogate": {"surrogate": get_type_hints(hpc_train.load_surrogate)["return"]},
        "Hook": {
            name: get_type_hints(hpc_train.Hook.on_observation)[name]
            for name in ("view", "observation")
        },
    }
    for name in sorted(public, key=lambda name: (not inspect.isfunction(public[name]), name)):
        value = public[name]
        yield f"## `{name}`"
        if inspect.isfunction(value):
            yield describe_function(name, value)
        elif inspect.isclass(value):
            yield from describe_class(name, value)
        elif inspect.ismodule(value):
            yield inspect.getdoc(value) or ""
            for member in value.__all__:
                yield describe_function(f"{name}.{member}", getattr(value, member))
        else:
            yield "The package's version, as text."
        for instance, kind in related.get(name, {}).items():
            yield f"### The {instance}"
            yield from describe_class(instance, kind, is_instance=True)


def describe_function(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    arguments = [
        argument.replace(annotation=argument.empty)
        for argument in signature.parameters.values()
        if argument.name != "self"
    ]
    return entry(f"{name}{inspect.Signature(arguments)}", function.__doc__)


def entry(title: str, docstring: str | None) -> str:
    """An item of a list, with the docstring below its title."""
    text = textwrap.indent(inspect.cleandoc(docstring or ""), "  ")
    return f"- **`{title}`**\n\n{text}".rstrip()


def describe_class(name: str, kind: type, *, is_instance: bool = False) -> Iterator[str]:
    # The trainer's own docstring is about how it is built, which its users do not see.
    if not kind.__name__.startswith("_"):
        yield inspect.cleandoc(kind.__doc__ or "")
    if fields := public_fields(kind):
        yield f"```python\n{fields}\n```"
    elif "__init__" in vars(kind) and not is_instance:
        yield describe_function(name, kind.__init__)
    for member, value in vars(kind).items():
        if member == "__call__":
            yield describe_function(name, value)
        elif member.startswith("_"):
            continue
        elif isinstance(value, property):
            yield entry(f"{name}.{member}", value.__doc__)
        elif inspect.isroutine(value):
            yield describe_function(f"{name}.{member}", getattr(kind, member))


def public_fields(kind: type) -> str:
    """The lines of the class's body that declare public attributes, with their comments."""
    source = inspect.getsource(kind)
    lines = source.splitlines()
    fields = [
        "\n".join(lines[node.lineno - 1 : node.end_lineno])
        for node in ast.parse(source).body[0].body
        if isinstance(node, ast.Assign | ast.AnnAssign) and not ast.unparse(node).startswith("_")
    ]
    return textwrap.dedent("\n".join(fields))


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [header, ["---" for _ in header], *rows]
    cells = ([re.sub(r"\s+", " ", cell).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
