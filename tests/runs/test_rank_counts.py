"""The same numbers on any rank count and under any launcher."""

import json
import sys

import numpy as np
import pytest
import xarray as xr
from support import (
    cli,
    command,
    flags,
    last_checkpoint,
    launcher,
    needs_horovod,
    run,
    scores,
    train,
)

from hpc_train import load_results

pytestmark = needs_horovod
slow = pytest.mark.slow

# 13 samples in batches of 6: the last batch of each epoch leaves ranks without a sample.
SETTINGS = {"lr_scaling": "none", "max_steps": 20, "mirror": "y", "device": "cpu"}


@pytest.fixture(scope="module")
def reference(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    train(data_dir=tiny, run_dir=folder, batch_size=6, **SETTINGS)
    return folder


def train_on(name, ranks, tiny, folder, **extra):
    options = flags(data_dir=tiny, run_dir=folder, batch_size=6 // ranks, **SETTINGS | extra)
    return cli("train", *options, under=launcher(name, ranks))


@pytest.mark.parametrize(
    ("name", "ranks", "backend", "extra"),
    [
        ("horovod-gloo", 2, "Horovod (Gloo)", {"gradient_predivide_factor": 4}),
        ("mpirun", 3, "Horovod (MPI)", {"loading": "stream", "workers": 0}),
        ("torch", 2, "torch.distributed", {}),
        ("mpi4py", 2, "mpi4py", {}),
        pytest.param("mpirun", 3, "Horovod (MPI)", {"loading": "stream", "workers": 1}, marks=slow),
        pytest.param("horovod-mpi", 2, "Horovod (MPI)", {}, marks=slow),
        pytest.param("torch", 3, "torch.distributed", {}, marks=slow),
    ],
)
def test_the_history_is_that_of_one_rank(tiny, reference, tmp_path, name, ranks, backend, extra):
    output = train_on(name, ranks, tiny, tmp_path / "run", **extra)
    np.testing.assert_allclose(scores(tmp_path / "run"), scores(reference), rtol=1e-4)
    history = load_results(tmp_path / "run")
    assert dict(history.sizes) == {"rank": ranks, "epochs": 7}
    assert (history.rel_l2_train == history.rel_l2_train[0]).all()
    assert history.rel_l2_validation[0, -1] < 0.9 * history.rel_l2_validation[0, 0]
    assert (history.communicator, history.carrier) == (backend, backend.split()[0])
    assert output.count("Using torch.distributed") == (name == "torch")
    assert output.count("Epoch 3:") == 1 and "\x1b" not in output
    fields = last_checkpoint(tmp_path / "run")["statistics"]["fields"]
    assert fields == last_checkpoint(reference)["statistics"]["fields"]


@pytest.mark.slow
def test_half_precision_messages_change_little(tiny, reference, tmp_path):
    train_on("mpirun", 2, tiny, tmp_path / "run", fp16_allreduce=True, max_steps=20)
    difference = abs(scores(tmp_path / "run") / scores(reference) - 1).max()
    assert 1e-5 < difference < 0.2


RECORDING = """
import json, sys
from hpc_train import get_trainer
from hpc_train.problems.steady.task import FlowTask

seen, augment = [], FlowTask.augment

def record(task, batch, epoch):
    varied = augment(task, batch, epoch)
    mirrored = (varied["given"] != batch["given"]).flatten(1).any(1).tolist()
    step = trainer._parts.state.at.step
    seen.extend((step, i, m) for i, m in zip(batch["index"].tolist(), mirrored))
    return varied

FlowTask.augment = record
trainer = get_trainer("AMR_Net")(**json.loads(sys.argv[1]))
trainer.fit()
trainer.finalize()
model = trainer._parts.state.objective.task.model
weights = sum(p.double().sum().item() for p in model.parameters())
json.dump([seen, weights], open(f"seen_{trainer.size}_{trainer.rank}.json", "w"))
"""


def record(tmp_path, ranks, **options):
    (tmp_path / "script.py").write_text(RECORDING)
    run(*launcher("mpirun", ranks), sys.executable, "script.py", json.dumps(options, default=str))
    parts = [json.loads(path.read_text()) for path in tmp_path.glob(f"seen_{ranks}_*.json")]
    assert len(parts) == ranks and len({weights for _, weights in parts}) == 1
    return sorted(entry for seen, _ in parts for entry in seen)


@slow
def test_every_update_of_a_long_run_sees_the_same_samples(tiny, tmp_path):
    seen = [
        record(tmp_path, n, data_dir=tiny, run_dir=f"run{n}", batch_size=6 // n, n_epochs=30)
        for n in (1, 2, 3)
    ]
    assert seen[0] == seen[1] == seen[2]
    assert len(seen[0]) == 30 * 13 and sum(mirrored for *_, mirrored in seen[0]) == 15 * 13


@slow
@pytest.mark.parametrize("fp16", [False, True])
def test_adasum_learns_with_the_same_weights_on_both_ranks(tiny, tmp_path, fp16):
    options = {"batch_size": 3, "n_epochs": 8, "use_adasum": True, "fp16_allreduce": fp16}
    record(tmp_path, 2, data_dir=tiny, run_dir="run", **options)
    history = load_results("run")
    assert history.rel_l2_validation[0, -1] < 0.8 * history.rel_l2_validation[0, 0]
    assert history.lr_scaled == history.lr


@pytest.mark.parametrize("counts", [(3, 1), pytest.param((3, 2, 1), marks=slow)], ids=str)
def test_inference_scores_do_not_depend_on_the_rank_count(reference, tmp_path, counts):
    found = []
    for ranks in counts:  # Downwards, so that files of a larger launch are in the way.
        words = ["infer", reference, "--out_dir", "out", "--splits", "train", "test"]
        cli(*words, "--ranks", ranks) if ranks > 1 else command(*words)
        (summary,) = map(xr.load_dataset, (tmp_path / "out").glob("inference_*.h5"))
        found.append([summary.rel_l2_train.item(), summary.rel_l2_test.item()])
        for split, count in (("train", 13), ("test", 1)):
            parts = list(map(xr.load_dataset, (tmp_path / "out").glob(f"predictions_{split}_*")))
            joined = xr.concat(parts, "sample")
            assert len(parts) == ranks
            assert len(set(joined.shot.values)) == joined.sizes["sample"] == count
            assert summary[f"samples_{split}"] == count
            fluid = joined.SDF.values > 0
            truth = np.stack([joined.u, joined.v]).astype(float) * fluid
            error = np.stack([joined.u_hat, joined.v_hat]) - truth
            assert not error[:, ~fluid].any()
            expected = np.sqrt((error**2).sum((0, 2, 3)) / (truth**2).sum((0, 2, 3)))
            np.testing.assert_allclose(joined.rel_l2, expected, rtol=1e-5)
            np.testing.assert_allclose(summary[f"rel_l2_{split}"], expected.mean(), rtol=1e-5)
    np.testing.assert_allclose(found, [found[0]] * len(counts), rtol=1e-5)
