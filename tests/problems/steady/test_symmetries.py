"""Shifts, turns and reflections of training flows, and scaling by the inflow."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from support import infer, train, write_h5

from hpc_train import load_surrogate
from hpc_train.datasets.layout import Layout
from hpc_train.problems.steady.symmetries import Symmetries, fault_of_symmetries
from hpc_train.runs.options import parse_options
from hpc_train.util.errors import InputError


def layout_of(grid, targets, numbers=(), inputs=("SDF",)):
    return Layout(inputs, (*targets, *numbers), grid, 2, False, True, numbers=numbers)


def slopes(field):
    """By periodic central differences, from x on."""
    return [field.roll(-1, -n) - field.roll(1, -n) for n in range(1, field.dim())]


@pytest.mark.parametrize(
    ("dim", "names", "images"),
    [
        (2, "rotate_z", 4),
        (2, "shift_y", 5),
        (2, "mirror_x,mirror_y", 4),
        (3, "rotate_x,mirror_z", 8),
        (3, "rotate_y,shift_x", 20),
    ],
)
def test_every_image_is_a_true_flow(dim, names, images):
    """The velocity is the gradient of the geometry here, which any symmetry must keep."""
    layout = layout_of((16,) * dim, (*"uvw"[:dim], "p"))
    sdf = torch.randn(1, *layout.grid).expand(32, *layout.grid)
    fluid = (sdf > -1)[:, None]
    flow = torch.stack([*slopes(sdf), sdf**2], 1) * fluid
    batch = {"index": torch.arange(32), "given": sdf[:, None], "targets1": flow, "fluid1": fluid}
    statistics = SimpleNamespace(spacing=[1.0] * dim)
    vary, seen = Symmetries(parse_options({"symmetries": names}), layout, statistics, 32), set()
    for epoch in range(8):
        image = vary(batch, epoch)
        sdf = image["given"][:, 0]
        assert torch.equal(image["fluid1"][:, 0], sdf > -1)
        expected = torch.stack([*slopes(sdf), sdf**2], 1) * image["fluid1"]
        assert torch.equal(image["targets1"], expected)
        assert image["targets0"].shape[2:] == (8,) * dim
        seen |= {own.numpy().tobytes() for own in sdf}
        alone = vary({name: own[5:6] for name, own in batch.items()}, epoch)
        assert torch.equal(alone["given"][0], image["given"][5])
    assert len(seen) == images


@pytest.mark.parametrize(
    ("name", "layout", "cause"),
    [
        ("rotate_x", layout_of((8, 8), ("u", "v")), "turns about z"),
        ("shift_z", layout_of((8, 8), ("u", "v")), "2 dimensions"),
        ("rotate_z", layout_of((8, 9), ("u", "v")), "not as many cells"),
        ("rotate_z", layout_of((8, 8), ("u", "p")), "turns u into a component that is missing"),
        ("mirror_x", layout_of((8, 8), ("u", "omega")), "what it does to omega"),
        ("mirror_y", layout_of((8, 8), ("u",), ("Cd", "Cl")), "what it does to Cl"),
        ("shift_y", layout_of((8, 8), ("u",), ("Cl", "Cm")), "what it does to Cm"),
    ],
)
def test_a_symmetry_with_an_unknown_effect_has_a_fault(name, layout, cause):
    assert cause in fault_of_symmetries((name,), layout)


def write_streams(folder, count=12):
    """Flows that only scale with the inflow, which is from 1 to 100. They grow along x."""
    y, x = np.meshgrid(*[np.linspace(-1, 1, 16)] * 2, indexing="ij")
    sdf = np.hypot(y, x) - 0.3
    for number, speed in enumerate(np.geomspace(1, 100, count)):
        wake, along, across = (sdf > 0) * (1 + 0.3 * x), 0.96 * speed, 0.28 * speed * (-1) ** number
        fields = {"u": along * wake, "v": across * wake, "p": speed**2 * (sdf > 0) * x}
        given = {"SDF": sdf, "u_inf": along, "v_inf": across}
        write_h5(folder / f"shot{number}.h5", given | fields)
    return {"data_dir": folder, "inputs": "SDF,u_inf,v_inf", "targets": "u,v,p"}, sdf


@pytest.mark.slow
def test_the_inflow_scales_velocity_once_and_pressure_twice(tmp_path):
    options, sdf = write_streams(tmp_path / "set")
    train(**options, run_dir="run", inflow="u_inf,v_inf", max_steps=1, lr=1e-12)
    model = load_surrogate("run")
    slow, fast = (model(sdf, u_inf=4 * n, v_inf=-3 * n) for n in (1, 10))
    np.testing.assert_allclose([slow["u"][0, 0], slow["v"][0, 0]], [4, -3], rtol=1e-5)
    np.testing.assert_allclose(fast["u"], 10 * slow["u"], rtol=1e-5)

    scores = {}
    for inflow in ("u_inf,v_inf", "none"):
        train(**options, run_dir=inflow, inflow=inflow, max_steps=25, split_seed=0)
        scores[inflow] = infer(inflow)["rel_error_test_p"]
    assert scores["u_inf,v_inf"] < min(0.2, scores["none"] / 3)


def test_what_a_set_records_gives_way_and_what_the_user_asks_is_refused(tmp_path, capsys):
    options, _ = write_streams(tmp_path / "set", 4)
    options |= {"inputs": "SDF", "max_steps": 1}
    recorded = {"inflow": ["u_inf", "v_inf"], "symmetries": ["shift_y"]}
    (tmp_path / "set/dataset.yaml").write_text(yaml.safe_dump(recorded))
    train(**options, run_dir="run")
    assert "The set's inflow names u_inf, which is not among" in "".join(capsys.readouterr())
    stored = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    assert (stored["inflow"], stored["symmetries"]) == (["none"], ["shift_y"])
    for asked, cause in (
        ({"inflow": "u_inf"}, "inflow names u_inf, which is not among the inputs"),
        ({"inflow": "v_inf,u_inf", "inputs": "SDF,u_inf,v_inf"}, "components from x on"),
        ({"symmetries": "shift_x"}, "a jump in u, v, p from the last cell"),
        ({"symmetries": "spin"}, "give shift, mirror or rotate"),
    ):
        with pytest.raises(InputError, match=cause):
            train(**options | asked, run_dir="refused")


def test_an_earlier_job_is_repeated_without_what_the_set_now_records(tmp_path):
    options, _ = write_streams(tmp_path / "set", 4)
    recorded = {"inflow": ["u_inf", "v_inf"], "symmetries": ["shift_y"]}
    (tmp_path / "set/dataset.yaml").write_text(yaml.safe_dump(recorded))
    train(**options, run_dir="run", network_revision=3, max_steps=1)
    stored = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    assert stored["inflow"] == stored["symmetries"] == ["none"]


def test_weights_from_another_inflow_scaling_are_warned_of(tmp_path, capsys):
    options = write_streams(tmp_path / "set", 4)[0] | {"max_steps": 1}
    train(**options, run_dir="first", inflow="u_inf,v_inf")
    for inflow, is_warned in (("u_inf,v_inf", False), ("none", True)):
        train(**options, run_dir=inflow, inflow=inflow, init_from="first")
        assert ("trained with --inflow u_inf,v_inf" in "".join(capsys.readouterr())) == is_warned
