"""A user's monitor sees physical units, though training subtracts offsets."""

import numpy as np
import pytest
import torch
from support import plain_fields, train, write_h5

from hpc_train import Monitor, load_results


class Kelvin(Monitor):
    def __init__(self, task):
        self.sample = task.splits["validation"][0]

    def measure(self, view):
        batch = view.task.collate([self.sample])
        fluid, truth = batch["fluid0"].bool(), batch["targets0"]
        given = torch.stack([batch["given"][:, 0], torch.full((1, 16, 16), 300.05)], 1)
        error = (view.task.model(batch["given"]) - truth)[fluid].square().mean().sqrt()
        return {
            "truth": truth[fluid].mean(),
            "inlet": batch["given"][:, 1].mean(),
            "by_hand": view.task.model(given)[fluid].mean(),
            "own": error / truth[fluid].std(correction=0),
            "scored": view.task.score(batch).metrics["rel_error"][0],
        }


def test_a_monitor_sees_kelvin(tmp_path):
    for n in range(10):
        sdf = plain_fields(n)["SDF"].astype(float)
        fields = {"SDF": sdf, "T": 300 + np.exp(-sdf), "Tin": np.float64(300 + n / 100)}
        write_h5(tmp_path / "data" / f"shot{n}.h5", fields)
    options = {"inputs": "SDF,Tin", "targets": "T", "monitors": f"{__name__}:Kelvin"}
    train(data_dir=tmp_path / "data", run_dir=tmp_path / "run", n_epochs=1, **options)
    last = load_results(tmp_path / "run").isel(rank=0, epochs=-1)
    for name in ("truth", "inlet", "by_hand"):
        assert 300 <= float(last[name]) <= 301
    for name in ("own", "scored"):
        assert float(last[name]) == pytest.approx(float(last.rel_error_validation), rel=1e-4)
