from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from support import assert_same_run, command, infer, plain_set, read_all, surveyed, train, write_h5

from hpc_train import InputError
from hpc_train.geometry.grids import signed_distance
from hpc_train.problems.steady.error_analysis import analyse_errors
from hpc_train.runfiles.run import Run

GRID = (32, 34)
OWN = """
from torch import nn

class Plain(nn.Conv2d):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels, 1)

class Told(Plain):
    def __init__(self, in_channels, out_channels, periodic="never told"):
        super().__init__(in_channels, out_channels)
        print("told:", periodic)
"""


def disc(x):
    return np.roll(np.hypot(*(np.indices(GRID) - 15)) < 4, x - 15, 1)


def periodic_set(walls="mask"):
    """Discs along x, of which the first crosses the seam."""
    for number, x in enumerate(range(0, 34, 6)):
        solid = disc(x)
        distance = signed_distance(solid, 1.0, (True, True))
        fields = {"u": np.tanh(distance / 5) * ~solid, "v": np.sin(distance / 3) * ~solid}
        stored = solid.astype("u1") if walls == "mask" else signed_distance(solid)
        write_h5(Path(f"data/shot{number}.h5"), fields | {walls: stored})
    Path("data/dataset.yaml").write_text("periodic: [x, y]\n")
    return {"data_dir": "data", "run_dir": "run", "max_steps": 1, "batch_size": 2}


def distance_of_a_new_shape(solid):
    np.save("new.npy", solid)
    command("predict", "run", "new.npy", "--out", "new.nc")
    return xr.load_dataset("new.nc").SDF.values[0]


def test_a_set_that_says_it_is_periodic_wraps_from_training_to_prediction(capfd):
    train(**periodic_set())
    said = capfd.readouterr()
    assert "periodic in x, y" in said.out and "periodic names" not in said.out + said.err
    Path("data/dataset.yaml").unlink()  # The run keeps its own.
    infer("run")
    for stored in xr.load_dataset(next(Path("run").rglob("predictions_test*"))).SDF.values:
        np.testing.assert_allclose(stored, signed_distance(stored <= 0, 1.0, (True, True)), 1e-6)
    expected = signed_distance(disc(33), 1.0, (True, True))
    np.testing.assert_allclose(distance_of_a_new_shape(disc(33)), expected, atol=0.25)
    with pytest.raises(InputError, match=r"periodic: .* in the run"):
        infer("run", periodic="none")

    run = Run(Path("run"))
    found = analyse_errors(run.scored["test"], run.levels, run.options["periodic"])
    assert len(found.jumps["x"]) == 34 and found.borders("x").tolist() == [16, 33]


def test_new_shapes_are_measured_as_the_stored_distances_were(capfd):
    train(**periodic_set("SDF"))
    assert "ignores the walls beyond the seam in x." in capfd.readouterr().out
    np.testing.assert_allclose(
        distance_of_a_new_shape(disc(6)), signed_distance(disc(6)), atol=0.25
    )


def test_your_own_network_is_told_and_none_overrules_the_set(capfd, monkeypatch):
    Path("told_net.py").write_text(OWN)
    monkeypatch.syspath_prepend(".")
    options = periodic_set() | {"model_name": "told_net:Told"}
    for number, (given, told) in enumerate([("x", (False, True)), ("none", "never told")]):
        train(**options | {"run_dir": f"run{number}"}, periodic=given)
        assert f"told: {told}" in capfd.readouterr().out
    train(**options | {"model_name": "told_net:Plain"}, periodic="x")
    assert "periodic in the network has no effect" in "".join(capfd.readouterr())
    with pytest.raises(InputError, match="periodic names z, and the data have only the axes x, y"):
        train(**options | {"run_dir": "other"}, periodic="z")


def test_a_resumed_run_ignores_what_the_set_says_later():
    options = {"data_dir": plain_set(Path("data")), "scheduler": "constant", "warmup": 0}
    train(**options, run_dir="whole", n_epochs=2)
    train(**options, run_dir="parts", n_epochs=1)
    Path("data/dataset.yaml").write_text("periodic: x\n")
    train(**options, run_dir="parts", n_epochs=2)
    assert_same_run(Path("whole"), Path("parts"))
    assert Run(Path("parts")).options["periodic"] == ["none"]


def test_packing_a_mask_keeps_its_distance_periodic():
    periodic_set()
    command("pack", "data", "packed")
    assert surveyed("packed").layout.periodic == (True, True)
    expected = signed_distance(disc(0), 1.0, (True, True))
    np.testing.assert_allclose(read_all("packed")[0]["given"][0], expected, rtol=1e-6)
