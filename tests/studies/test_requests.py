import json
import re
import shutil
from pathlib import Path

import h5py
import pytest
from support import command, job_file, plain_set, snapshot, surveyed, table, train

from hpc_train import InputError, RunError
from hpc_train.studies.local import make_slots
from hpc_train.studies.study import Study
from hpc_train.util.csv_files import write_csv


@pytest.mark.parametrize(
    ("words", "job", "message"),
    [
        ("cv --folds 1", {}, "--folds is 1, and this study needs 2"),
        ("cv --folds 19", {}, "only 18 training and validation samples"),
        ("repeat --trials 0", {}, "1 to 1000 members"),
        ("repeat --trials 1001", {}, "1 to 1000 members"),
        ("repeat", {"run_number": 0}, "run_number has no place"),
        ("repeat --data_dir nowhere", {}, "does not exist"),
        ("repeat --optimizer lbfgs --precision bf16", {}, "needs precision fp32"),
        ("ensemble --members 1", {}, "needs 2 or more"),
        ("ensemble --members UNet,Unit", {}, "Did you mean 'UNet'"),
        ("search", {"search": {}}, "names no option"),
        ("search", {"search": {"lr": []}}, "lr: its list of choices is empty"),
        ("search", {"search": {"lr": None}}, "lr: it has no range"),
        ("search", {"search": {"lr": {"low": 0.1, "high": 0.01}}}, "from 0.1 to 0.01 is empty"),
        ("search", {"search": {"lr": {"low": 0.1, "high": 0.1}}}, "is empty"),
        ("search", {"search": {"lr": {"low": 0.1}}}, "both low and high"),
        ("search", {"search": {"dropout": {"low": 0, "high": 0.5, "log": True}}}, "above 0"),
        ("search", {"search": {"dropout": {"low": 0, "high": 2}}}, "less than 1"),
        ("search", {"search": {"batch_size": {"low": 2, "high": 8, "step": 0.5}}}, "step 0.5"),
        ("search", {"search": {"batchsize": [2, 4]}}, "unknown option 'batchsize'. Did you mean"),
        ("search", {"search": {"optimizer": ["adam", "adamm"]}}, "optimizer 'adamm'"),
        ("search", {"search": {"optimizer": {"low": "adam", "high": "sgd"}}}, "no number"),
        ("search", {"search": {"lr.x": [1]}}, "have named entries"),
        ("search", {"search": {"validation_ratio": [0.1, 0.2]}}, "compared on"),
        ("search", {"search": {"targets": [["u"], ["v"]]}}, "compared on"),
        ("search", {"search": {"losses.continuty": [0.1, 1]}}, "Did you mean 'continuity'"),
        ("search", {"search": {"loss_args.bogus": [0.1, 1]}}, "bogus"),
        ("search", {"search": {"optimizer_args.bogus": [0.1, 1]}}, "bogus"),
        ("search", {"search": {"scheduler_args.bogus": [0.1, 1]}}, "bogus"),
        ("search --model_name toys:Normalised", {"search": {"model_args.wide": [4]}}, "wide"),
        ("search --lr 0.1", {"search": {"lr": [0.1, 0.2]}}, "sets every option"),
        ("search --optimizer lbfgs", {"search": {"precision": ["bf16"]}}, "none of 200 draws"),
    ],
)
def test_refused_before_anything_starts(tiny, words, job, message):
    kind, *rest = words.split()
    with pytest.raises(InputError, match=message):
        command("study", kind, job_file(tiny, **job), "--study_dir", "s", *rest)
    assert not Path("s").exists()


@pytest.mark.parametrize("kind", ["search", "ensemble"])
def test_some_studies_need_validation(tmp_path, kind):
    with pytest.raises(InputError, match="no validation samples"):
        command("study", kind, "--data_dir", plain_set(tmp_path / "set"), "--validation_ratio", 0)


@pytest.mark.slow
def test_a_study_can_be_put_right_until_it_has_trained_and_then_stays_comparable(data, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    study = ["study", "repeat", job_file(data, n_epochs=1), "--study_dir", "s"]
    with pytest.raises(InputError, match="unknown 'wrong'"):
        command(*study, "--trials", 9, "--parallel", 1, "--metrics", "wrong")
    assert [row["state"] for row in table("s/summary.csv")] == ["failed"] + ["waiting"] * 8
    command(*study, "--trials", 2, "--seed", 5, "--new_splits")
    rows = table("s/summary.csv")
    assert [(row["seed"], row["split_seed"], row["state"]) for row in rows] == [
        ("5", "5", "finished"),
        ("6", "6", "finished"),
    ]
    before = snapshot(Path("s/trial_001"))
    moved = shutil.move(data, "moved")
    command(*study, "--trials", 1, "--data_dir", moved)
    assert table("s/summary.csv") == rows and snapshot(Path("s/trial_001")) == before
    study += ["--data_dir", moved]
    for change, message in (("--lr 0.1", "lr: 0.002 in the study"), ("--ranks 2", "ranks: 1")):
        with pytest.raises(InputError, match=message):
            command(*study, *change.split())
    with pytest.raises(InputError, match="holds a repeat study"):
        command("study", "cv", *study[2:])
    with pytest.raises(InputError, match="Name one of its members"):
        command("infer", "s")
    with pytest.raises(InputError, match=r"holds a status\.json, but no study"):
        command(*study, "--study_dir", "s/trial_000")
    with pytest.raises(InputError, match="holds a study"):
        train(run_dir="s", data_dir=moved)
    train(run_dir="s/trial_001", data_dir=moved, n_epochs=2)
    command(*study)
    spoilt = surveyed(moved, split_seed=5).shots["train"][-1].path  # The command reads the first.
    with h5py.File(spoilt, "a") as file:
        file["u_lv2"][...] *= 2
    with pytest.raises(RunError, match="1 of 3 members failed"):
        command(*study, "--trials", 3)
    _, extended, refused = (row["cause"] for row in table("s/summary.csv"))
    assert "outside the study" in extended and "data differ" in refused
    spoilt.unlink()
    with pytest.raises(InputError, match="differ from those of the study"):
        command(*study)


def test_a_study_keeps_its_network_revision(tiny):
    study = ["study", "repeat", job_file(tiny, max_steps=1), "--study_dir", "s"]
    command(*study, "--trials", 1)
    stored = json.loads(Path("s/study.json").read_text())
    assert stored["options"].pop("network_revision") == 4
    Path("s/study.json").write_text(json.dumps(stored))  # As from before it was stored.
    assert Study.read(Path("s")).options["network_revision"] == 2
    with pytest.raises(InputError, match="network_revision: 2 in the study, 3 now"):
        command(*study, "--network_revision", 3)


def test_a_dry_run_prints_the_scripts(tiny, capsys):
    job = job_file(tiny, slurm={"ntasks": 2, "gpus_per_node": 2, "extra_flags": ["--exclusive"]})
    command("study", "cv", job, "--study_dir", "a b", "--submit", "--dry_run", "--parallel", 3)
    array, summary = capsys.readouterr().out.split("#!/bin/bash")[1:]
    assert "--array=0-4%3" in array and "--ntasks=2" in array and "--ntasks=1" in summary
    assert "gpus" in array and "gpus" not in summary and "exclusive" not in summary
    assert re.search(r"study summary '.*/a b'", summary) and not Path("a b").exists()


def test_members_share_out_the_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    slots = make_slots(Study(Path("s"), "repeat", 9, {}, ranks=2), 2, 1, 0)
    assert [own["CUDA_VISIBLE_DEVICES"] for own in slots] == ["4,5", "6,7"]


def test_text_stays_text_in_a_spreadsheet():
    texts = ["=1+1", "+a", "-a", "@a", "\ta", " =a", 'a,"b"\nc']
    write_csv(Path("t.csv"), [{"text": text, "number": -1.5} for text in texts])
    rows = table("t.csv")
    assert [row["text"] for row in rows] == [f"'{text}" for text in texts[:-1]] + texts[-1:]
    assert {row["number"] for row in rows} == {"-1.5"}
