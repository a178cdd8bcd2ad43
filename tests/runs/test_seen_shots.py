"""Which shots a run has seen: in later runs, in inference, and while they are streamed."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from support import (
    assert_same_run,
    command,
    infer,
    last_checkpoint,
    plain_fields,
    plain_set,
    status,
    surveyed,
    train,
    write_h5,
)

from hpc_train import RunError, get_trainer

QUICK = {"max_steps": 1, "validation_ratio": 0.2, "test_ratio": 0.2}


def splits(run):
    found = {"train": set(), "validation": set(), "test": set()}
    for split, name in (key.split("/") for key in json.loads(last_checkpoint(Path(run))["shots"])):
        found[split].add(name)
    return found


def held_out(run):
    return splits(run)["validation"] | splits(run)["test"]


def write_set(folder, numbers, name="shot{}", change=dict, size=2.0):
    for number in numbers:
        fields = plain_fields(number)
        fields["p"] = 101325 + fields["v"].astype(float) * (1 + number / 10)
        places = dict.fromkeys("xy", np.arange(16) * size / 16) if size else {}
        write_h5(Path(folder, name.format(number) + ".h5"), change(fields) | places)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A run on shots 0 to 9, with a target that has an offset."""
    folder = tmp_path_factory.mktemp("first")
    write_set(folder / "set", range(10))
    train(data_dir=folder / "set", run_dir=folder / "run", targets="u,p", **QUICK)
    return folder / "run"


def numbers(names):
    return {int(name.strip("abcdefghijklmnopqrstuvwxyz")) for name in names}


@pytest.mark.parametrize("options", [{}, {"split_seed": 3, "max_labelled": 9}])
def test_added_and_renamed_cases_keep_trained_shots_in_training(first, options, capsys):
    trained = numbers(splits(first)["train"])
    write_set("b", range(20), "case{}")
    plain = surveyed("b", **QUICK | options).shots
    assert trained & numbers(shot.name for shot in plain["test"] + plain["validation"])
    train(data_dir="b", run_dir="second", init_from=first, **QUICK | options)
    assert not trained & numbers(held_out("second"))
    assert [len(splits("second")[split]) for split in ("validation", "test")] == [4, 4]
    assert "too good" not in capsys.readouterr().out

    before = splits("second")
    train(run_dir="second", max_steps=2)
    assert splits("second") == before
    infer("second")
    with h5py.File(next(Path("second/inference").glob("*validation*"))) as file:
        assert {name.decode() for name in file["shot"]} == before["validation"]


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_chain_remembers_shots_that_the_last_run_lacked(first, is_recorded):
    write_set("b", range(10, 15), "other{}")
    train(data_dir="b", run_dir="second", init_from=first, **QUICK)
    train(run_dir="second", max_steps=2)
    for path in () if is_recorded else Path("second/checkpoints").glob("*.pt"):
        state = torch.load(path, weights_only=True)
        del state["lineage"]
        torch.save(state, path)
    write_set("c", range(20), "case{}")
    train(data_dir="c", run_dir="third", init_from="second", **QUICK)
    assert not numbers(splits(first)["train"] | splits("second")["train"]) & numbers(
        held_out("third")
    )


def test_recomputed_cases_are_known_by_name(first):
    write_set("b", range(20), change=lambda fields: fields | {"u": fields["u"] * 1.01})
    train(data_dir="b", run_dir="second", init_from=first, split_seed=1, **QUICK)
    assert len(held_out("second")) == 8 and not splits(first)["train"] & held_out("second")


def test_without_unseen_shots_nothing_is_held_out(first, capsys):
    write_set("b", numbers(splits(first)["train"]))
    train(data_dir="b", run_dir="second", init_from=first, **QUICK)
    assert not held_out("second")
    assert "the test split has 0 shots instead of 1" in capsys.readouterr().out


def test_another_set_with_the_same_names_keeps_its_split(first, capsys):
    for number in numbers(splits(first)["train"]):
        write_set("b", [100 + number], f"shot{number}")
    train(data_dir="b", run_dir="second", init_from=first, **QUICK)
    assert splits("second")["test"] == {shot.name for shot in surveyed("b", **QUICK).shots["test"]}
    assert "If they are the same cases" in capsys.readouterr().out


def test_split_folders_and_folds_stay_and_are_warned_of(first, capsys):
    write_set("b/train", range(20, 24))
    write_set("b/test", [min(numbers(splits(first)["train"])), 30], "case{}")
    train(data_dir="b", run_dir="second", init_from=first, max_steps=1)
    assert "trained on 1 of the 2 test shots" in capsys.readouterr().out
    infer("second")
    assert "trained on 1 of the 2 test shots" in capsys.readouterr().out
    train(data_dir=first.parent / "set", run_dir="fold", init_from=first, folds=2, fold=0, **QUICK)
    count = len(splits("fold")["test"] & splits(first)["train"])
    assert f"trained on {count} of the 4 test shots" in capsys.readouterr().out


def test_inference_and_embedding_know_training_shots_under_new_names(first, capsys):
    write_set("b/test", range(12), "case{}")
    for words in (("infer", "--out_dir", "out"), ("embed", "--out", "map")):
        command(*words, first, "--data_dir", "b", "--device", "cpu")
        said = capsys.readouterr().out
        assert "trained on 6 of the 12 test shots" in said and said.count("Warning") == 1
    assert "too good" in next(Path("out").glob("*log*")).read_text()


@pytest.mark.parametrize(
    ("size", "scale", "said"),
    [
        (2.0, 1, None),
        (None, 1, None),
        (4.0, 1, "has a domain of 4 x 4, and the run was trained on 2 x 2"),
        (None, 2, "the SDF changes by up to 0.267 from cell to cell, and in training by 0.133"),
    ],
)
def test_inference_on_another_domain(first, capsys, size, scale, said):
    write_set("b/test", range(20, 23))
    write_set("b/test", [23], change=lambda f: f | {"SDF": scale * f["SDF"]}, size=size)
    infer(first, data_dir="b")
    out = capsys.readouterr().out
    assert said in out if said else "Warning" not in out


def test_inference_notices_a_set_that_was_made_again_in_its_own_folder(capsys):
    write_set("set", range(5))
    train(data_dir="set", run_dir="run", **QUICK)
    write_set("set", range(5), size=3.0)
    infer("run")
    assert "has a domain of 3 x 3" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "change"),
    [(None, None), ("u", lambda u: 50 * u), ("p", lambda p: p - 101325), ("SDF", lambda d: d / 99)],
)
def test_init_from_names_a_field_far_from_the_inherited_scaling(first, capsys, name, change):
    write_set("b", range(20, 30), change=lambda f: f | ({name: change(f[name])} if name else {}))
    train(data_dir="b", run_dir="second", init_from=first, targets="u,p", **QUICK)
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[1] for line in lines if "far from the scaling" in line] == (
        [name] if name else []
    )


@pytest.mark.parametrize("packed", [False, True])
def test_a_streamed_shot_that_is_replaced_stops_the_run_resumably(tmp_path, packed):
    for folder in ("set", "other"):
        plain_set(tmp_path / folder / "train", 4)
    write_h5(tmp_path / "other/train/shot2.h5", plain_fields(9))
    plain_set(tmp_path / "set/val", 1)
    prefix, file = ("packed_", "pack000000.h5") if packed else ("", "shot2.h5")
    for folder in ("set", "other") if packed else ():
        command("pack", folder, prefix + folder)
    path = Path(f"{prefix}set/train", file)
    options = {"data_dir": f"{prefix}set", "loading": "stream", "workers": 0, "n_epochs": 3}
    train(run_dir="whole", **options)
    trainer = get_trainer()(run_dir="run", device="cpu", **options)
    trainer.step(0)
    shutil.copy(path, "same.h5")
    Path("same.h5").replace(path)  # The same values in a new file are no change.
    trainer.step(1)
    path.rename("original.h5")
    shutil.copy(Path(f"{prefix}other/train", file), path)
    with pytest.raises(RunError, match=r"changed while in use.*shot2.* has other values"):
        trainer.step(2)
    assert status(tmp_path / "run")["state"] == "failed"
    Path("original.h5").replace(path)
    train(run_dir="run")
    assert_same_run(tmp_path / "whole", tmp_path / "run")


def test_a_shot_without_a_flow_never_takes_a_trained_one_s_place(first):
    write_set("b", range(14), "case{}")
    write_set("b", range(30, 50), "bare{}", change=lambda fields: {"SDF": fields["SDF"]})
    train(data_dir="b", run_dir="second", init_from=first, losses="rel_l2_loss,continuity", **QUICK)
    assert len(held_out("second")) == 6 and all("case" in name for name in held_out("second"))
    assert not numbers(splits(first)["train"]) & numbers(held_out("second"))


def test_a_run_with_an_offset_continues_on_its_packed_set(first):
    command("pack", first.parent / "set", "packed", "--targets", "u,p")
    shutil.copytree(first, "run")
    train(run_dir="run", data_dir="packed", max_steps=2)
    assert status(Path("run"))["step"] == 2 and splits("run") == splits(first)
