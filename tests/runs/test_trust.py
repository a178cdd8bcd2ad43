"""A received run folder is data. Code that must not run would leave a marker file."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml
from support import BIN, ENVIRONMENT, cli, command, job_file, plain_set, run, status, train

from hpc_train import InputError, load_surrogate
from hpc_train.cli import training
from hpc_train.config import search_path
from hpc_train.runs import trust
from hpc_train.studies import commands

CODE = """
from pathlib import Path
from toys import Normalised

Path({marks!r}, "imported").touch()

class Net(Normalised):
    pass

def make(in_channels=3, out_channels=2):
    Path({marks!r}, "called").touch()
    return Net(in_channels, out_channels)

class Other:
    def __init__(self):
        make()
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sender")
    data = plain_set(folder / "data")
    train(data_dir=data, run_dir=folder / "run", model_name="toys:Normalised", max_steps=1)
    return folder / "run"


@pytest.fixture(autouse=True)
def received(original, tmp_path, monkeypatch):
    """Each test has the search path, the modules and the signals to itself."""
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.setattr(search_path, "_set_aside", [])
    monkeypatch.setattr(training, "catch_signals", lambda for_good: None)
    for name in ("PYTHONSAFEPATH", "PYTHONPATH"):
        monkeypatch.setenv(name, os.environ.get(name, ""))
    (tmp_path / "marks").mkdir()
    yield shutil.copytree(original, tmp_path / "run")
    for name in [name for name in sys.modules if name.split(".")[0] in ("mine", "run", "pack")]:
        del sys.modules[name]


@pytest.fixture
def write_code(tmp_path):
    def write(path):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(CODE.format(marks=str(tmp_path / "marks")))

    return write


@pytest.fixture
def marks(tmp_path):
    return lambda: sorted(os.listdir(tmp_path / "marks"))


def store_in_checkpoints(folder, **options):
    for path in folder.glob("checkpoints/*.pt"):
        saved = torch.load(path, weights_only=True)
        saved["config"] |= options
        if options.get("task"):
            saved["problem"] = "custom"
        torch.save(saved, path)


def store(folder, **options):
    store_in_checkpoints(folder, **options)
    config = yaml.safe_load((folder / "config.yaml").read_text())
    (folder / "config.yaml").write_text(yaml.safe_dump(config | options))


def resume(folder, *flags):
    command("train", "--run_dir", folder, "--max_steps", 2, "--device", "cpu", *flags)


def predict(folder, *flags):
    shot = Path(yaml.safe_load((folder / "config.yaml").read_text())["data_dir"], "shot0.h5")
    command("predict", folder, shot, "--out", "answers.nc", *flags)


USES = {
    "infer": lambda folder: command("infer", folder),
    "predict": predict,
    "export": lambda folder: command("export", folder, "--out", "model.pt2"),
    "embed": lambda folder: command("embed", folder),
    "resume": resume,
    "config": lambda folder: command("train", folder / "config.yaml", "--run_dir", f"{folder}2"),
    "python": lambda folder: train(run_dir=folder, max_steps=2),
    "load_surrogate": load_surrogate,
}


@pytest.mark.parametrize("use", USES)
def test_no_use_of_a_run_calls_a_stored_function(received, write_code, marks, use):
    write_code("mine.py")
    store(received, model_name="mine:make", trust_code=True)
    with pytest.raises(InputError, match=r"mine:make .*torch.nn.Module.* --trust_code"):
        USES[use](received)
    assert "called" not in marks()


@pytest.mark.parametrize("use", USES)
def test_no_use_of_a_run_imports_from_it(received, write_code, marks, monkeypatch, use):
    write_code("run/mine.py")
    store(received, model_name="mine:Net", trust_code=True)
    monkeypatch.chdir(received)
    with pytest.raises(InputError, match=r"mine:Net needs Python code from inside .*--trust_code"):
        USES[use](received)
    assert not marks()


@pytest.mark.parametrize(
    "stored",
    [
        {"task": "mine:Other", "model_name": "AMR_Net", "inputs": None, "targets": None}
        | {"dim": None, "mirror": None, "periodic": None, "symmetries": None, "inflow": None},
        {"hooks": [{"name": "mine:make"}]},
        {"hooks": [{"name": "mine:Net"}]},
        {"monitors": [{"name": "mine:Other"}]},
        {"hooks": [{"name": "os:mkdir", "path": "marks/called"}]},
        {"hooks": [{"name": "pack.__main__:Net"}]},
        {
            "hooks": [
                {"name": "hpc_train.training.callbacks.events:EventLog", "path": "marks/called"}
            ]
        },
    ],
)
def test_every_stored_name_must_be_a_class_of_its_base(received, write_code, marks, stored):
    write_code("mine.py")
    Path("pack").mkdir()
    Path("pack/__main__.py").write_text("open('marks/called', 'w').close()")
    store(received, **stored)
    with pytest.raises(InputError, match="so it was not called"):
        resume(received)
    assert "called" not in marks()


@pytest.mark.parametrize("way", ["path", "package", "link", "linked path", "link out", "library"])
def test_no_way_leads_into_the_folder(received, write_code, marks, tmp_path, way):
    write_code("run/code/mine.py")
    name = "mine:Net"
    if way == "path":
        sys.path.insert(0, str(received / "code"))
    elif way == "package":
        write_code("run/__init__.py")
        name = "run.code.mine:Net"
    elif way == "link":
        Path("mine.py").symlink_to(received / "code/mine.py")
    elif way == "linked path":
        Path("short").symlink_to(received / "code")
        sys.path.insert(0, "short")
    elif way == "link out":
        write_code("elsewhere/mine.py")
        (received / "out").symlink_to(tmp_path / "elsewhere")
        name = "run.out.mine:Net"
    else:
        Path("mine.py").write_text("from run.code.mine import Net")
    store(received, model_name=name)
    with pytest.raises(InputError, match="needs Python code from inside"):
        load_surrogate(received)
    assert not marks()
    load_surrogate(received, trust_code=True)
    assert marks() == ["imported"]


def test_own_classes_and_functions_that_the_user_names_work(received, write_code, marks):
    write_code("mine.py")
    store(received, model_name="mine:Net")
    command("infer", received)
    store(received, model_name="mine:make")
    resume(received, "--model_name", "mine:make")
    Path("job.yaml").write_text("model_name: mine:make\nrun_dir: run\nmax_steps: 3")
    command("train", "job.yaml")
    train(run_dir=received, model_name="mine:make", max_steps=4).infer()
    assert status(received)["step"] == 4 and "called" in marks()
    with pytest.raises(InputError, match="--trust_code"):  # Trust ends with the start.
        command("infer", received)
    command("infer", received, "--trust_code")


def test_a_new_run_may_lie_beside_its_code(original, write_code, monkeypatch):
    write_code("project/mine.py")
    monkeypatch.chdir("project")
    options = {"data_dir": original.parent / "data", "run_dir": ".", "max_steps": 1}
    assert train(**options, model_name="mine:make").infer()["samples_test"] == 1


def test_a_file_in_the_folder_cannot_grant_trust(received, write_code, marks, capsys):
    write_code("mine.py")
    store(received, model_name="mine:make")
    text = "trust_code: true\nrun_dir: run\nmodel_name: mine:make\nmax_steps: 2"
    (received / "go.yaml").write_text(text)
    Path("link.yaml").symlink_to(received / "go.yaml")
    for job in (received / "go.yaml", "link.yaml"):
        with pytest.raises(InputError, match="--trust_code"):
            command("train", job)
        assert "is ignored" in capsys.readouterr().out and "called" not in marks()
    command("train", received / "go.yaml", "--trust_code")
    assert "called" in marks() and "trust_code" not in (received / "config.yaml").read_text()


def test_a_checkpoint_is_no_general_pickle(received, marks):
    class Marking:
        def __reduce__(self):
            return os.mkdir, ("marks/called",)

    store_in_checkpoints(received, extra=Marking())
    with pytest.raises(InputError, match="is not a checkpoint"):
        load_surrogate(received)
    assert not marks()


def test_batch_scripts_carry_what_the_user_has_granted(original, capsys):
    def script(*words):
        command(*words, "--dry_run")
        return capsys.readouterr().out

    job = job_file(original.parent / "data", model_name="mine:make", run_dir="new")
    for words in (["submit", job], ["study", "repeat", job, "--submit"]):
        assert f"export {trust.VARIABLE}=mine:make\n" in script(*words)
        assert f"export {trust.VARIABLE}='* mine:make'\n" in script(*words, "--trust_code")
    assert trust.VARIABLE not in script("submit", "run/config.yaml", "--run_dir", "run")


def test_a_job_builds_the_function_that_was_named_to_submit(received, write_code, monkeypatch):
    write_code("mine.py")
    store(received, model_name="mine:make")
    monkeypatch.setenv(trust.VARIABLE, "mine:make")
    command("train", received / "config.yaml", "--run_dir", received, "--max_steps", 2)
    assert status(received)["step"] == 2


@pytest.fixture
def study(original, monkeypatch):
    """Its members start in this process."""

    class Here:
        def __init__(self, study, slots):
            self.run = lambda: command("study", "run", study.root, 0)

    monkeypatch.setattr(commands, "LocalStudy", Here)
    monkeypatch.setattr("hpc_train.cli.study.catch_signals", lambda for_good: None)
    options = {"data_dir": str(original.parent / "data"), "max_steps": 1, "device": "cpu"}
    options |= {"network_revision": 4, "score_revision": 2}

    def write(slurm=None, **own):
        content = {"format_version": 1, "kind": "repeat", "size": 1, "options": options | own}
        Path("s").mkdir()
        Path("s/study.json").write_text(json.dumps(content | {"slurm": slurm}))
        shutil.copytree(original / "checkpoints", "s/trial_000/checkpoints")
        shutil.copy(original / "config.yaml", "s/trial_000")
        store(Path("s/trial_000"), **own)

    return write


def test_a_studys_members_get_trust_from_the_command_alone(study, write_code, marks):
    write_code("mine.py")
    study(model_name="mine:make", trust_code=True)
    with pytest.raises(InputError, match="--trust_code"):
        command("study", "run", "s", 0)
    assert "called" not in marks()
    shutil.rmtree("s/trial_000")
    job = job_file(json.loads(Path("s/study.json").read_text())["options"]["data_dir"])
    words = ["--study_dir", "s", "--trials", 1, "--max_steps", 1, "--model_name", "mine:make"]
    command("study", "repeat", job, *words, "--trust_code")
    assert "called" in marks() and "trust_code" not in Path("s/study.json").read_text()


def test_a_study_warns_of_an_option_without_effect(study, original, capsys):
    job = job_file(original.parent / "data", max_steps=1, model_name="toys:Normalised")
    command("study", "repeat", job, "--trials", 1, "--mirror_negate", "v")
    said = capsys.readouterr().out
    assert said.index("mirror_negate has no effect") < said.index("Study: ")


def test_a_member_imports_nothing_from_its_study(study, write_code, marks, monkeypatch):
    study(model_name="mine:Net")
    write_code("s/mine.py")
    monkeypatch.chdir("s")
    with pytest.raises(InputError, match="needs Python code from inside"):
        load_surrogate("trial_000")
    assert not marks()


def test_stored_slurm_flags_need_trust(received, study):
    slurm = {"launcher_flags": ["--task-prolog=run/go.sh"]}
    store(received, slurm=slurm, run_dir=str(received))
    study(slurm)
    for words in (["submit", "run/config.yaml"], ["study", "repeat", "--study_dir=s", "--submit"]):
        with pytest.raises(InputError, match=r"launcher_flags .*--trust_code"):
            command(*words, "--dry_run")
    command("submit", "run/config.yaml", "--dry_run", "--trust_code")


def test_an_ensemble_names_only_its_own_members(study):
    study()
    content = {"format_version": 1, "members": {"../run": ""}, "scales": {}}
    Path("s/ensemble.json").write_text(json.dumps(content))
    Path("s/study.json").write_text(Path("s/study.json").read_text().replace("repeat", "ensemble"))
    with pytest.raises(InputError, match="no member's folder"):
        load_surrogate("s")


def shadow_libraries(folder, marks_folder):
    for name in ("click", "difflib", "torch", "dill", "multiprocessing", "horovod"):
        (folder / f"{name}.py").write_text(f"open({str(marks_folder / name)!r}, 'w').close()")


@pytest.mark.slow
def test_the_program_takes_no_library_from_the_folder_that_it_starts_in(received, marks, tmp_path):
    shadow_libraries(received, tmp_path / "marks")
    cli("infer", ".", cwd=received, env={"PYTHONPATH": f"{ENVIRONMENT['PYTHONPATH']}:."})
    assert not marks()


@pytest.mark.slow
def test_nor_do_its_ranks_and_workers(received, marks, tmp_path):
    shadow_libraries(received, tmp_path / "marks")
    (received / "hpc_train.py").write_text((received / "dill.py").read_text())
    words = ["infer", ".", "--ranks", 2, "--loading", "stream"]
    run(BIN / "hpc-train", *words, cwd=received, env={"HPC_TRAIN_BACKEND": "torch"})
    assert not marks()
