import shutil

import numpy as np
import pytest
import xarray as xr
import yaml
from support import PROGRAM, cli, command, family, flags, kill_all, snapshot, start, wait_for

from hpc_train import InputError, RunError
from hpc_train.datasets.options import GridOptions
from hpc_train.datasets.trajectories.grids import open_grid_set
from hpc_train.geometry.shapes import Box, Circle, Ellipse, Geometry
from hpc_train.solvers.lbm import NoShedding, shedding

SETTINGS = {"train": 2, "val": 0, "test": 0, "frames": 40, "patch": 8, "reynolds": "120:160"}
ONE = {"train": 1, "val": 0, "test": 0, "frames": 2, "patch": 4, "reynolds": 100}
CYLINDER = Geometry((Circle(0, 0, 0.34),))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shedding")
    command("generate", folder, *flags(**SETTINGS))
    return folder


@pytest.fixture(scope="module")
def shots(made):
    return [xr.load_dataset(path) for path in sorted(made.glob("train/*.h5"))]


def contents(folder):
    return {path.relative_to(folder): content for path, content in snapshot(folder).items()}


def test_the_set_is_one_of_trajectories(made, shots):
    assert yaml.safe_load((made / "dataset.yaml").read_text())["periodic"] == ["y"]
    layout = open_grid_set(GridOptions(data_dir=made)).layout
    assert (layout.inputs, layout.targets, layout.grid) == (("SDF", "Re"), ("u", "v"), (32, 64))
    for shot in shots:
        assert shot.time.values.tolist() == [0.25 * frame for frame in range(40)]
        assert 120 <= shot.Re == shot.reynolds <= 160
        for name in ("u", "v", "p"):
            assert shot[name].dims == ("time", "y", "x") and shot[name].dtype == np.float32
            assert not shot[name].values[:, shot.SDF <= 0].any()
        assert np.allclose(shot.Cl, 2 * shot.force_y / shot.reference_length)


def test_the_wake_repeats_at_the_strouhal_number_from_the_first_frame(shots):
    for shot in shots:
        frequency = shot.strouhal * shot.reference_speed / shot.reference_length
        phases = 2 * np.pi * frequency * shot.time.values[:, None] * np.arange(6)
        waves, v = np.hstack([np.cos(phases), np.sin(phases)]), shot.v.values.reshape(40, -1)
        rest = v - waves @ np.linalg.lstsq(waves, v, rcond=None)[0]
        assert v.std(axis=0).max() > 0.3 and rest.std() < 0.02 * v.std()


def test_the_drag_is_the_momentum_that_the_flow_loses(shots):
    for shot in shots:
        flux = 4 * (shot.p + shot.u**2).mean("y")
        lost = flux.sel(x=-1.5, method="nearest") - flux.sel(x=2, method="nearest")
        weights = np.hanning(40)
        assert weights @ lost.values == pytest.approx(weights @ shot.force_x.values, rel=0.015)


@pytest.mark.slow
@pytest.mark.slow
def test_resuming_on_two_ranks_gives_the_same_files(made, tmp_path):
    copy = shutil.copytree(made, tmp_path / "copy")
    (copy / "train/shot000000.h5").rename(copy / "train/.shot000000.h5.0123abcd.tmp")
    cut = copy / "train/shot000001.h5"
    cut.write_bytes(cut.read_bytes()[:-5000])
    assert "Simulating 2 trajectories" in cli("generate", copy, *flags(**SETTINGS, ranks=2))
    assert contents(copy) == contents(made)


def test_a_whole_set_is_kept_and_never_mixed_with_another(made, capsys):
    before = snapshot(made)
    command("generate", made, *flags(**SETTINGS))
    assert "already there: 2" in capsys.readouterr().out
    with pytest.raises(InputError, match=r"time_step 0\.25 there, 0\.5 now"):
        command("generate", made, *flags(**SETTINGS, time_step=0.5))
    with pytest.raises(InputError, match="frames 40 there, none now"):
        command("generate", made, *flags(patch=8))
    assert snapshot(made) == before


def test_a_body_that_does_not_shed_is_drawn_again(monkeypatch, capsys):
    draws = iter([Geometry((Ellipse(0, 0, 1.6, 0.35),)), CYLINDER])
    monkeypatch.setattr("hpc_train.generation.trajectories.random_body", lambda *_: next(draws))
    command("generate", "set", *flags(**ONE | {"reynolds": 80}))
    assert "no vortex shedding and were drawn again: 1." in capsys.readouterr().out
    shot = xr.load_dataset("set/train/shot000000.h5")
    assert "circle" in shot.obstacles and shot.reference_length == pytest.approx(0.68)
    # In open flow it is 0.153 at Re 80. Here the fluid passes the cylinder 1.2 times as fast.
    assert shot.strouhal == pytest.approx(1.2 * 0.153, rel=0.04)


def test_own_bodies_without_a_trajectory_are_named(tmp_path):
    (own := tmp_path / "own").mkdir()
    for name, half in ("large", 0.6), ("small", 0.02):
        corners = half * np.array([(-1, 0), (0, -1), (1, 0), (0, 1)]) + 1 / 32
        np.savetxt(own / f"{name}.csv", corners, delimiter=",")
    with pytest.raises(RunError, match=r"1 of its 2 flows(?s:.*)small\.csv.*make them larger"):
        command("generate", "set", *flags(frames=2, geometry=own, reynolds=100))
    (written,) = tmp_path.glob("set/*/*.h5")
    assert xr.load_dataset(written).reference_length == pytest.approx(1.2, rel=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"frames": 1}, "--frames is 1"),
        ({"frames": 0}, "--frames is 0"),
        ({"dim": 3}, "2-D flows only"),
        ({"reynolds": "20:100"}, "Reynolds number is 20; use 40 to 400"),
        ({"time_step": 0}, "time step is 0"),
        ({"time_step": "nan"}, "time step is nan"),
        ({"patch": 4096}, "16384 cells wide"),
        ({"shapes": "naca"}, "'naca' is none of"),
    ],
)
def test_bad_settings_are_refused_before_any_work(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        command("generate", "set", *flags(**ONE | changes))
    assert not (tmp_path / "set").exists()


def test_a_time_step_needs_frames():
    with pytest.raises(InputError, match="Give --frames too"):
        command("generate", "set", "--time_step", 0.5)


def test_a_flow_that_diverges_gives_no_frames(monkeypatch):
    monkeypatch.setattr(shedding, "_PASSING_SPEED", 0.9)
    with pytest.raises(NoShedding, match="diverged"):
        shedding.Shedding(Geometry((Box(0, 0, 0.2, 0.6),)), 16, 170, 0.25)


def drag_of_cylinder(time_step=0.25):
    flow = shedding.Shedding(CYLINDER, 32, 150, time_step)
    drags = [frame["Cd"] for frame in flow.frames(round(25 / time_step))]
    return flow.strouhal(), np.mean(drags), np.std(drags)


@pytest.mark.slow
def test_neither_the_outlet_nor_the_time_step_changes_the_forces(monkeypatch):
    """With a plain pressure outlet, the drag swings twice as far at the second length."""
    flows = [drag_of_cylinder(), drag_of_cylinder(0.07)]
    for buffer in 3 / 8, 2:
        monkeypatch.setattr(shedding, "_BUFFER", buffer)
        flows.append(drag_of_cylinder())
    *others, far = flows
    for flow in others:
        assert flow[:2] == pytest.approx(far[:2], rel=0.005)
        assert flow[2] == pytest.approx(far[2], abs=0.005 * far[1])


@pytest.mark.slow
def test_the_command_goes_on_after_a_kill(made, tmp_path):
    process = start(*PROGRAM, "generate", "set", *flags(**SETTINGS))
    wait_for(lambda: any(tmp_path.glob("set/train/.shot000001*")))
    kill_all(family(process))
    process.wait()
    assert "already there: 1" in cli("generate", "set", *flags(**SETTINGS))
    assert contents(tmp_path / "set") == contents(made)
