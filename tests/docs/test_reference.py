"""The generated reference pages in git are those of today's code."""

import runpy

from support import ROOT

import hpc_train
from hpc_train.cli.main import program
from hpc_train.runs.options import Options

REFERENCE = ROOT / "docs" / "reference"


def test_the_pages_are_current():
    pages = runpy.run_path(str(ROOT / "docs" / "write_reference.py"))["pages"]()
    stale = [path.name for path, text in pages.items() if path.read_text("utf-8") != text]
    assert not stale, "Run `make docs`, and commit the pages."


def test_every_command_option_and_public_name_has_an_entry():
    commands = [name for name, command in program.commands.items() if not command.hidden]
    entries = {
        "commands.md": [f"## {name}\n" for name in commands],
        "options.md": [f"\n| `{name}` |" for name in Options.model_fields],
        "python.md": [f"## `{name}`\n" for name in hpc_train.__all__],
    }
    for page, expected in entries.items():
        text = (REFERENCE / page).read_text("utf-8")
        assert [entry for entry in expected if entry not in text] == []
