"""`--help`: its layout, and that the defaults which it states are those that a run gets."""

import json
import re
from pathlib import Path

import click
import pytest
from support import command, status

from hpc_train.cli.main import program
from hpc_train.config.jobfile import read_yaml
from hpc_train.runs.defaults import with_defaults
from hpc_train.runs.options import Options, parse_options

STUDIES = ("cv", "repeat", "ensemble", "search")


def sections(words, capsys):
    """The first word of each entry in the help, by heading."""
    command(*words.split(), "--help")
    blocks = re.findall(r"(?m)^(\S.*):\n((?:  .*\n)+)", capsys.readouterr().out)
    return {title: re.findall(r"(?m)^  (?:-h, )?(\S+)", block) for title, block in blocks}


def stated_defaults(words):
    found = program
    for word in words.split():
        found = found.commands[word]
    options = [flag for flag in found.params if isinstance(flag, click.Option) and not flag.hidden]
    stated = {flag.name: re.search(r"\[default: (.*)\]$", flag.help) for flag in options}
    return {name: match[1] for name, match in stated.items() if match}


@pytest.mark.parametrize("words", ["train", "submit", *(f"study {kind}" for kind in STUDIES)])
def test_options_are_listed_once_in_their_groups(words, capsys):
    shown = sections(words, capsys)
    assert list(shown) == ["Options", "Common training options", *Options.groups()]
    assert {"--data_dir", "--lr", "--n_epochs"} <= set(shown["Common training options"])
    assert "--warmup" in shown["Optimiser and learning rate"]
    flags = [flag for section in shown.values() for flag in section]
    assert len(flags) == len(set(flags))
    hidden = {"--network_revision", "--score_revision"}
    assert not hidden & set(flags)
    if words == "train":
        assert {f"--{name}" for name in Options.model_fields} - set(flags) == hidden


def test_commands_are_listed_in_the_order_of_use(capsys):
    names = [name for section in list(sections("", capsys).values())[1:] for name in section]
    assert set(names) == set(program.commands) - {"srun", "optimize"}
    path = ["demo", "import", "check", "train", "submit", "infer", "report", "predict", "export"]
    assert [name for name in names if name in path] == path


def test_a_hidden_option_works(tiny):
    hidden = ["--network_revision", 2, "--score-revision", 1]
    command("train", "--data_dir", tiny, "--device", "cpu", "--max_steps", 1, *hidden)
    stored = read_yaml(Path("runs/AMR_Net/config.yaml"))
    assert (stored["network_revision"], stored["score_revision"]) == ("2", "1")


def test_a_run_gets_the_stated_defaults(tiny):
    Path("data").symlink_to(tiny)
    command("train", "--max_steps", 1)
    stated = stated_defaults("train")
    run = Path(stated.pop("run_dir").replace("MODEL_NAME", stated["model_name"].split(";")[0]))
    assert status(run)["state"] == "finished"
    # A stored run leaves out the options of one start.
    got = parse_options(read_yaml(run / "config.yaml")).plain()
    # These say in words what happens while the option stays unset.
    in_words = {name for name in stated if got[name] is None}
    assert all(Options.traits(name).default_text for name in in_words)
    assert len(stated) - len(in_words) > 35
    for name in stated.keys() - in_words:
        usual = re.split("; | for ", stated[name])[0]
        assert got[name] == parse_options({name: usual}).plain()[name], name


@pytest.mark.parametrize(
    ("name", "value", "others"),
    [
        ("optimizer", "adam", {"preset": "paper"}),
        ("optimizer", "adamw", {"model_name": "mine:Net"}),
        ("optimizer", "adamw", {"task": "mine:Task"}),
        ("optimizer", "adamw", {"use_adasum": True}),
        ("lr_scaling", "none", {"use_adasum": True}),
        ("weight_decay", 0.1, {"optimizer": "adamw"}),
        ("weight_decay", 0, {"optimizer": "sgd"}),
    ],
)
def test_the_stated_exceptions_hold(name, value, others):
    assert str(value) in re.split("[ ;,]+", stated_defaults("train")[name])
    assert getattr(with_defaults(parse_options(others), 1), name) == value


@pytest.mark.parametrize("kind", STUDIES)
def test_a_study_gets_the_stated_defaults(tiny, kind, monkeypatch):
    if kind == "search":
        pytest.importorskip("optuna")
    monkeypatch.setattr("hpc_train.studies.commands.LocalStudy.run", lambda self: "a test")
    command("study", kind, "--data_dir", tiny)
    stated = stated_defaults(f"study {kind}")
    stored = json.loads(Path(stated["study_dir"].replace("KIND", kind), "study.json").read_text())
    assert str(stored["size"]) == stated["members" if kind == "ensemble" else "size"]
    assert str(stored["retries"]) == stated["retries"]
