import json
import shutil
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from support import (
    PROGRAM,
    assert_same_run,
    cli,
    family,
    infer,
    job_file,
    kill_all,
    last_checkpoint,
    plain_set,
    snapshot,
    start,
    status,
    surveyed,
    table,
    train,
    wait_for,
)

from hpc_train.datasets.resplit import holding_out, redrawn
from hpc_train.datasets.shot_file import Shot


def names(shots):
    return {split: {shot.name for shot in own} for split, own in shots.items()}


def used(run):
    shots = [key.split("/", 1) for key in json.loads(last_checkpoint(run)["shots"])]
    return {split: {name for own, name in shots if own == split} for split, _ in shots}


@given(st.integers(2, 30), st.integers(0, 9), st.integers(0, 5), st.data())
def test_each_sample_is_held_out_once(n_train, n_validation, n_test, data):
    sizes = {"train": n_train, "validation": n_validation, "test": n_test}
    shots = {s: [Shot(Path(f"{s}{n}"), f"{s}{n}") for n in range(k)] for s, k in sizes.items() if k}
    pool = names(shots)["train"] | names(shots).get("validation", set())
    folds, held = data.draw(st.integers(2, len(pool))), []
    for fold in range(folds):
        own = names(holding_out(shots, fold, folds))
        assert own["train"] and Counter(n for split in own.values() for n in split) == Counter(pool)
        assert ("validation" in own) == (n_validation > 0 and len(pool) - len(own["test"]) > 1)
        held.append(own["test"])
    assert Counter(name for own in held for name in own) == Counter(pool)
    assert max(map(len, held)) - min(map(len, held)) <= 1

    again = redrawn(shots, data.draw(st.integers(0, 99)))
    assert {s: len(own) for s, own in again.items()} == {s: k for s, k in sizes.items() if k}
    assert set().union(*names(again).values()) == set().union(*names(shots).values())


def test_a_fold_learns_nothing_from_what_it_holds_out(data):
    options = {"data_dir": data, "folds": 3, "fold": 1, "n_epochs": 3}
    train(run_dir="clean", **options)
    for shot in surveyed(data, folds=3, fold=1).shots["test"]:
        with h5py.File(shot.path, "a") as file:
            for level in range(3):
                file[f"u_lv{level}"][...] *= -50
    for path in (data / "test").iterdir():
        path.write_bytes(b"never read")
    train(run_dir="spoilt", **options)
    clean, spoilt = last_checkpoint(Path("clean")), last_checkpoint(Path("spoilt"))
    torch.testing.assert_close(clean["model"], spoilt["model"], rtol=0, atol=0)
    assert clean["statistics"]["fields"] == spoilt["statistics"]["fields"]
    before, after = (status(Path(run)) for run in ("clean", "spoilt"))
    assert (before["best_step"], before["best_score"]) == (after["best_step"], after["best_score"])
    assert after["best_values"]["rel_l2_test"] > 2 * before["best_values"]["rel_l2_test"]


def test_namesakes_in_two_splits_stay_apart_and_other_data_keep_their_splits(tmp_path, tiny):
    for split, count in (("train", 5), ("val", 2), ("test", 2)):
        plain_set(tmp_path / "set" / split, count)
    train(data_dir="set", run_dir="run", split_seed=3, n_epochs=1)
    mine = used(Path("run"))
    assert len(set().union(*mine.values())) == 9
    assert mine != names(surveyed(tmp_path / "set", split_seed=4).shots)
    infer("run")
    assert (
        set(xr.load_dataset("run/inference/predictions_test_rank0_000.h5").shot.values)
        == mine["test"]
    )

    train(data_dir=tiny, run_dir="fold", folds=2, fold=0, n_epochs=1)
    other = shutil.copytree(tiny, tmp_path / "other")
    for path in other.rglob("*.h5"):
        with h5py.File(path, "a") as file:
            file["u_lv2"][...] *= 1.1
    assert infer("fold")["samples_test"] == 9
    assert infer("fold", data_dir=other)["samples_test"] == 1


@pytest.mark.slow
def test_a_killed_cross_validation_finishes_on_a_repeat(tiny):
    job = job_file(tiny, n_epochs=2, hooks=["toys:Gate"])
    study = ["study", "cv", job, "--folds", 3, "--study_dir", "cv", "--parallel", 2]
    folds = [Path(f"cv/fold_{n:03}") for n in range(3)]
    process = start(*PROGRAM, *study, env={"HELD": "fold_001 fold_002"})
    wait_for(lambda: all((fold / "held").exists() for fold in folds[1:]))
    everyone = family(process)
    process.kill()  # Its members must not outlive it.
    try:
        wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in everyone), 10)
    finally:
        kill_all(everyone)
    finished = snapshot(folds[0])
    output = cli(*study)
    assert snapshot(folds[0]) == finished and "fold_001 resumes" in output

    rows = table("cv/summary.csv")
    assert [(r["member"], r["state"], r["failures"]) for r in rows] == [
        (fold.name, "finished", "0") for fold in folds
    ]
    train(data_dir=tiny, run_dir="whole", folds=3, fold=1, n_epochs=2)
    assert_same_run(folds[1], Path("whole"))

    whole, held = names(surveyed(tiny).shots), table("cv/out_of_fold.csv")
    assert [row["shot"] for row in held] == sorted(whole["train"] | whole["validation"])
    for number, (fold, row) in enumerate(zip(folds, rows, strict=True)):
        own = {r["shot"]: float(r["rel_l2"]) for r in held if r["fold"] == str(number)}
        assert own.keys() == used(fold)["test"]
        assert not (own.keys() | whole["test"]) & (used(fold)["train"] | used(fold)["validation"])
        assert np.mean(list(own.values())) == pytest.approx(float(row["rel_l2_test"]), rel=1e-5)
    assert len({last_checkpoint(fold)["statistics"]["fields"]["u"]["mean"] for fold in folds}) == 3

    stored, errors = xr.load_dataset("cv/summary.nc"), [float(r["rel_l2_test"]) for r in rows]
    half = 4.302653 * np.std(errors, ddof=1) / 3**0.5  # Student's t for 2 degrees of freedom.
    expected = [
        3,
        np.mean(errors),
        np.std(errors, ddof=1),
        np.mean(errors) - half,
        np.mean(errors) + half,
    ]
    np.testing.assert_allclose(stored.statistics_rel_l2_test, expected, rtol=1e-5)
    assert stored.rel_l2_test.values.tolist() == errors and stored.sizes["shot"] == 18
    assert f"{np.mean(errors):.4g}" in output
