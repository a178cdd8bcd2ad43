"""New splits and folds for a user's own task."""

from itertools import chain
from pathlib import Path

import pytest
import xarray as xr
from support import command, infer, train

from hpc_train.problems.regroup import regrouped
from hpc_train.runs.options import parse_options
from hpc_train.util.errors import InputError

SPLITS = {"train": range(10), "validation": range(100, 104), "test": range(200, 203)}


def drawn(**options):
    splits = regrouped(SPLITS, parse_options(options))
    return {split: [data[n] for n in range(len(data))] for split, data in splits.items()}


def test_folds_hold_each_sample_out_once_and_leave_the_test_split_alone():
    pool = [*SPLITS["train"], *SPLITS["validation"]]
    folds = [drawn(folds=3, fold=fold) for fold in range(3)]
    assert sorted(sample for fold in folds for sample in fold["test"]) == pool
    for fold in folds:
        assert sorted(sample for samples in fold.values() for sample in samples) == pool


def test_a_split_seed_keeps_the_sizes_and_the_samples():
    first, second = drawn(split_seed=0), drawn(split_seed=1)
    assert first == drawn(split_seed=0) != second
    assert [len(samples) for samples in first.values()] == [10, 4, 3]
    assert sorted(chain(*first.values())) == sorted(chain(*SPLITS.values()))


def test_inference_scores_the_fold_that_training_held_out():
    train(task="toys:Regression", run_dir="run", folds=3, fold=1, n_epochs=1)
    infer("run")
    sizes = {"train": range(12), "validation": range(6), "test": range(6)}
    held_out = regrouped(sizes, parse_options({"folds": 3, "fold": 1}))["test"]
    (path,) = Path("run/inference").glob("predictions_test_*")
    assert list(xr.load_dataset(path).shot.values) == held_out.sample_names
    with pytest.raises(InputError, match="differ from those of the run"):
        infer("run", task_args={"samples": 14})


def test_check_tries_a_task(capfd):
    command("check", ".", "--task", "toys:Regression")
    assert "12 train, 6 validation, 6 test" in capfd.readouterr().out
    with pytest.raises(InputError, match="one value per sample"):
        command("check", ".", "--task", "toys:Unreduced")
