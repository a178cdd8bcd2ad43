"""`predict`, `load_surrogate` and `export` for trajectories on meshes, from the real solver."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from foam_cases import needs_openfoam, prepare_unsteady, solve
from support import ROOT, command, infer, table, train

from hpc_train import InputError, RunError, load_predictions, load_surrogate
from hpc_train.importers import import_data

pytestmark = needs_openfoam
FIELDS = ("u", "v", "p", "p_wall", "tau_x", "tau_y")


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    """It holds `cases`, with six times from 0.1 to 0.6, their `data`, and a `run`."""
    folder = tmp_path_factory.mktemp("rollouts")
    for name, nu in {"train/a": 0.08, "train/b": 0.3, "test/c": 0.15}.items():
        solve(prepare_unsteady(folder / "cases" / name, nu=nu), "pimpleFoam")
    import_data(folder / "cases", folder / "data", "openfoam", time="all")
    train(data_dir=folder / "data", run_dir=folder / "run", max_steps=20)
    infer(folder / "run", steps=12)
    return folder


@pytest.fixture(scope="module")
def expected(solved):
    return load_predictions(solved / "run").isel(sample=0)


@pytest.fixture
def shot(solved):
    return solved / "data/test/shot_c.h5"


@pytest.fixture
def case(solved):
    return Path(shutil.copytree(solved / "cases/test/c", "c"))


def predicted(solved, source, *words):
    command("predict", solved / "run", source, "--out", "out.nc", *words)
    return xr.load_dataset("out.nc").isel(sample=0)


def test_a_shot_and_its_case_give_the_numbers_of_infer(solved, shot, case, expected):
    names = [name for name in expected if name.endswith("_hat")]
    assert {"u_hat", "tau_x_rms_hat", "Cd_hat", "force_y_hat"} <= set(names)
    assert np.ptp(expected.Cd_hat.values) > 1e-3
    of_shot, of_case = (predicted(solved, own, "--steps", 12) for own in (shot, case))
    for name in (*names, "x", "face_y", "nu"):
        np.testing.assert_array_equal(of_shot[name], expected[name], name)
        np.testing.assert_allclose(of_case[name], expected[name], 1e-4, 1e-5, err_msg=name)
    np.testing.assert_allclose(of_case.time, 0.1 * np.arange(2, 14))


def test_later_time_folders_change_no_prediction(solved, case):
    before = predicted(solved, case, "--start", 2, "--steps", 4)
    for time in ("0.3", "0.4", "0.5", "0.6"):
        shutil.rmtree(case / time)
    xr.testing.assert_equal(predicted(solved, case, "--start", "end", "--steps", 4), before)
    shutil.rmtree(case / "0.1")
    alone = predicted(solved, case, "--steps", 4)
    np.testing.assert_allclose(alone.time, [0.3, 0.4, 0.5, 0.6])
    np.testing.assert_array_equal(alone.u_hat, before.u_hat)
    shutil.rmtree(case / "0.2")
    with pytest.raises(InputError, match="it is not solved"):
        predicted(solved, case)


def test_a_table_has_the_loads_of_every_frame(solved, case, expected):
    shutil.copytree(case, "cases/c"), shutil.copytree(case, "cases/slow")
    for time in ("0.2", "0.4", "0.6"):
        shutil.rmtree(f"cases/slow/{time}")
    with pytest.raises(RunError, match=r"(?s)left out 1.*slow are 0\.2 s apart"):
        command("predict", solved / "run", "cases", "--steps", 3, "--out", "loads.csv")
    rows = table("loads.csv")
    assert [(row["case"], row["time"]) for row in rows] == [("c", t) for t in ("0.2", "0.3", "0.4")]
    for name in ("Cd", "Cl", "force_x"):
        found = [float(row[name]) for row in rows]
        np.testing.assert_allclose(found, expected[f"{name}_hat"][:3], 1e-4)


def test_a_parameter_is_set_and_checked(solved, shot, expected, capsys):
    found = predicted(solved, shot, "--set", "nu=0.5", "--steps", 2)
    assert "nu is 0.5, and in training it was 0.08 to 0.3" in capsys.readouterr().out
    assert (found.nu, found.outside_training) == (0.5, 1)
    assert abs(found.u_hat.values - expected.u_hat.values[:2]).max() > 1e-4
    with pytest.raises(InputError, match="no input Re"):
        predicted(solved, shot, "--reynolds", 5)


@pytest.mark.parametrize("source", ["shot", "case"])
def test_paraview_gets_a_series_on_the_mesh(solved, expected, source, request):
    pyvista = pytest.importorskip("pyvista")
    path = request.getfixturevalue(source)
    command("predict", solved / "run", path, "--steps", 3, "--out", "flow.pvd")
    reader = pyvista.get_reader("flow.pvd")
    assert reader.time_values == [0.2, 0.3, 0.4]
    reader.set_active_time_value(0.4)
    (frame,), own = reader.read(), expected.isel(time=2)
    in_volume = frame["patch"] == -1
    velocity = np.stack([own.u_hat, own.v_hat, 0 * own.u_hat], 1)
    np.testing.assert_allclose(frame["velocity"][in_volume], velocity, atol=1e-5)
    np.testing.assert_allclose(frame["p_wall"][frame["patch"] == 0], own.p_wall_hat, atol=1e-4)
    assert frame.field_data["Cd"] == pytest.approx(own.Cd_hat.item(), rel=1e-4)


def test_a_surrogate_rolls_out_on_a_case(solved, shot, case, expected):
    model = load_surrogate(solved / "run")
    assert (model.history, model.time_step) == (1, pytest.approx(0.1))
    for found in (model(shot, steps=12), model(case, steps=12)):
        for name in (*FIELDS, "Cd", "force_y"):
            np.testing.assert_allclose(found[name], expected[f"{name}_hat"], 1e-4, 1e-5)
    later = {name: np.stack([found[name][[2]], found[name][[5]]]) for name in FIELDS}
    both = next(model.frames(shot, **later))
    np.testing.assert_allclose(both["Cl"], expected.Cl_hat[[3, 6]], 1e-4)

    def drag(nu):
        return model(shot, nu=nu, steps=3)["Cd"][-1]

    drag(nu := torch.tensor(0.15, requires_grad=True)).backward()
    with pytest.warns(UserWarning, match="nu is set to"):
        assert nu.grad.item() == pytest.approx((drag(0.152) - drag(0.148)) / 0.004, rel=0.02)
    with pytest.raises(InputError, match="No value was given for v, p"):
        model(shot, u=later["u"], steps=1)
    with pytest.raises(InputError, match="Give the path"):
        model(steps=1)


@pytest.mark.slow
def test_an_exported_step_rolls_out_like_infer(solved, shot, expected):
    pytest.importorskip("onnxruntime")
    with pytest.raises(InputError, match="with --case"):
        command("export", solved / "run", "--out", "step.onnx")
    for out in ("step.onnx", "step.pt2"):  # This case has the same mesh, and another viscosity.
        command("export", solved / "run", "--case", solved / "cases/train/a", "--out", out)
    shutil.copy(shot, "flow.nc")
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/how-to/export.md").read_text())
    exec(next(own for own in blocks if "step.onnx" in own).replace("101", "13"), found := {})
    for name in (*FIELDS, "Cd", "Cl"):
        np.testing.assert_allclose(found["frame"][name][0], expected[f"{name}_hat"][-1], 1e-4, 1e-4)
