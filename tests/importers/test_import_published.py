"""The published data sets' layouts, on files built here to their descriptions."""

import pickle
from fractions import Fraction
from pathlib import Path

import h5py
import numpy as np
import pytest
from importers.published import IN, NX, NY, OUT, noise, refused, roles, shot, well
from support import SHARED, needs_shared, status, train, write_h5

from hpc_train import InputError
from hpc_train.importers import import_data, sources
from hpc_train.importers.deepcfd import load_array


@pytest.fixture(autouse=True)
def _source_folder(_in_a_scratch_folder):
    IN.mkdir()


def trains():
    train(data_dir=OUT, run_dir="run", max_steps=1)
    return status(Path("run"))["state"] == "finished"


def airfoil(path, spoil=None):
    """On [channel, x, y]: a plate along x, in a flow whose u grows with x."""
    channels = np.zeros((6, 32, 32))
    channels[2, 8:20, 15:17] = 1
    channels[0], channels[1], channels[3], channels[5] = 40, -3, 7, 2
    channels[4] = np.arange(32)[:, None]
    channels[[0, 1, 3, 4, 5]] *= 1 - channels[2]
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, a=spoil(channels) if spoil else channels)


def test_airfoil_axes_distance_and_free_stream():
    airfoil(IN / "train/a_1.5.npz")
    airfoil(IN / "test/b.npz")
    assert import_data(IN, OUT, "deep-flow-prediction") == 2
    one = shot("train/shot_a_1.5")
    assert one.u.dims == ("y", "x")
    np.testing.assert_array_equal(one.u[0], np.arange(32))
    assert (one.SDF[15:17, 8:20] < 0).all() and (one.SDF <= 0).sum() == 24
    assert one.SDF[20, 10] == 3.5 * 2 / 32
    assert (one.u_inf == 40).all() and (one.v_inf == -3).all() and one.p[0, 0] == 7
    with pytest.raises(InputError, match="exists already"):
        import_data(IN / "test/b.npz", OUT, "deep-flow-prediction")
    assert one.equals(shot("train/shot_a_1.5"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda a: a[:5], "shape"),
        (lambda a: a * np.nan, "NaN"),
        (lambda a: a * 0, "mark a body"),
        (
            lambda a: np.r_[[40 * a[2], -3 * a[2]], a[2:]],
            "free stream .* is 0 in the fluid and has",
        ),
        (lambda a: np.r_[a[4:], a[2:]], "free stream .* varies"),
        (
            lambda a: np.r_[0 * a[:2], a[2:]].transpose(0, 2, 1),
            "is 0 in the fluid, .*longer along y",
        ),
    ],
)
def test_a_bad_airfoil_leaves_no_half_set(spoil, message):
    airfoil(IN / "a.npz")
    airfoil(IN / "b.npz", spoil)
    refused("deep-flow-prediction", f"b.npz.*{message}")


def test_an_airfoil_across_the_stream_draws_a_warning(capsys):
    airfoil(IN / "a.npz")
    import_data(IN, OUT, "deep-flow-prediction")
    assert "longer along y" not in capsys.readouterr().out
    airfoil(IN / "a.npz", lambda a: a.transpose(0, 2, 1))
    import_data(IN, OUT / "turned", "deep-flow-prediction")
    assert "longer along y" in capsys.readouterr().out


@needs_shared
def test_published_airfoils_of_another_convention_are_refused():
    refused("deep-flow-prediction", "free stream .* is 0 in the fluid", SHARED / "airfoil99")


def channels(inside=None):
    """DeepCFD's pair, and the true distance, with cells of 1.5 mm."""
    x, y = np.meshgrid(np.arange(NX), np.arange(NY), indexing="ij")
    true = 0.0015 * (np.hypot(x - 8.2, y - 6.3) - 4)
    region = np.where(true > 0, 1, 0)
    region[:, [0, -1]], region[0], region[-1] = 2, 3, 4
    stored = true if inside is None else np.where(true > 0, true, inside)
    given = np.stack([stored, region, 0.0015 * np.minimum(y, NY - 1 - y)]).astype(np.float32)
    return np.stack([given] * 4), noise(4, 3, NX, NY), true


def dump(**arrays):
    for name, array in arrays.items():
        (IN / f"{name}.pkl").write_bytes(pickle.dumps(array))


@pytest.mark.parametrize("inside", [None, -0.5, 0, 0.01])
def test_deepcfd(inside):
    given, flows, true = channels(inside)
    dump(dataX=given, dataY=flows)
    assert import_data(IN / "dataY.pkl" if inside else IN, OUT, "deepcfd") == 4
    one, fluid = shot("shot_data_000002"), true.T > 0
    np.testing.assert_array_equal(one.SDF > 0, fluid)
    np.testing.assert_allclose(one.SDF.values[fluid], true.T[fluid], rtol=1e-6)
    np.testing.assert_allclose(one.SDF, true.T, atol=0.001)
    np.testing.assert_array_equal([one.u, one.v, one.p], flows[2].transpose(0, 2, 1) * fluid)
    assert roles() == ("SDF region wall_distance", "u v p")
    assert "Ribeiro" in (OUT / "dataset.yaml").read_text()
    assert inside is not None or trains()


def test_deepcfd_faults():
    given, flows, _ = channels()
    dump(dataX=given)
    refused("deepcfd", "dataX.pkl has no dataY.pkl beside it")
    dump(dataY=flows[:3])
    refused("deepcfd", r"dataX.pkl: .*dataY.pkl has \(3, 3, 24, 16\)")
    dump(dataX=flows, dataY=given)
    refused("deepcfd", "X and Y swapped")
    flows[3, 2, 20, 3] = np.nan
    dump(dataX=given, dataY=flows)
    refused("deepcfd", "in sample 3, p is NaN or infinite in 1 fluid cells")
    (IN / "dataY.pkl").write_bytes(pickle.dumps(flows)[:5000])
    refused("deepcfd", "dataY.pkl: it is damaged")


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_arrays_unpickle_in_every_protocol(protocol):
    base, path = noise(2, 3, 4), IN / "a.pkl"
    for array in (
        base,
        base.T,
        base.transpose(1, 0, 2),
        base[:, ::2],
        base.astype(">f8"),
        base > 1.5,
    ):
        path.write_bytes(pickle.dumps(array, protocol))
        np.testing.assert_array_equal(load_array(path), array)
    if protocol < 4:  # These spell names as plain lines, so the other NumPy's can be put in.
        ours, other = b"numpy._core", b"numpy.core"
        raw = pickle.dumps(base, protocol)
        path.write_bytes(raw.replace(ours, other) if ours in raw else raw.replace(other, ours))
        np.testing.assert_array_equal(load_array(path), base)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (Fraction(1, 3), "fractions.Fraction, and only NumPy arrays"),
        (np.array([1, "a"], object), "Python objects"),
        (np.zeros(2, [("a", object)]), "the type V8"),
        ({"x": noise(2)}, "a dict, not an array"),
    ],
)
def test_other_pickles_are_refused(content, message):
    dump(dataX=content, dataY=noise(2))
    refused("deepcfd", f"dataX.pkl: .*{message}")


def test_a_pickle_past_the_limit_is_not_read():
    dump(dataY=noise(2))
    with (IN / "dataX.pkl").open("wb") as file:
        file.truncate(sources.MAX_BYTES + 1)
    refused("deepcfd", "dataX.pkl: the pickle takes 4.0 GiB, and the limit")


def cavity(parameters, fields, strips, *, mask_first=False):
    y, x = np.mgrid[:16, :16]
    sdf = (np.hypot(x - 10, y - 5) - 3.3) / 8
    geometry = [sdf, 255 * (sdf > 0)][:: -1 if mask_first else 1]
    given = [[*(np.full(sdf.shape, p + n) for p in parameters), *geometry] for n in range(4)]
    flows = noise(4, fields + 1, 16, 16) * (sdf > 0)
    flows[:, -1] = np.repeat(strips, 4)
    np.savez_compressed(IN / "nurbs_X.npz", data=given)
    np.savez_compressed(IN / "nurbs_Y.npz", data=flows)
    return sdf.astype(np.float32), flows


@pytest.mark.parametrize("mask_first", [False, True])
def test_flowbench(mask_first):
    sdf, flows = cavity([100], 3, [1.5, 1.5, -0.25, -0.25], mask_first=mask_first)
    assert import_data(IN, OUT, "flowbench") == 4
    one = shot("shot_nurbs_000003")
    np.testing.assert_array_equal([one.SDF, one.u, one.v, one.p], [sdf, *flows[3, :3]])
    assert (one.Re.item(), one.drag, one.lift) == (103, 1.5, -0.25)
    assert roles() == ("SDF Re", "u v p")
    assert mask_first or trains()


def test_flowbench_with_heat():
    _, flows = cavity([100, 2], 4, [1.5, -0.25, 7, 7])
    import_data(IN / "nurbs_X.npz", OUT, "flowbench")
    one = shot("shot_nurbs_000001")
    np.testing.assert_array_equal(one["T"], flows[1, 3])
    assert (one.Re.item(), one.Ri.item(), one.drag, one.lift, one.nusselt) == (
        101,
        3,
        1.5,
        -0.25,
        7,
    )


def test_flowbench_in_3d():
    sdf, flows = noise(8, 9, 10) - 1.1, noise(1, 5, 8, 9, 10)
    np.savez(IN / "c_X.npz", data=[[0 * sdf + 50, sdf, 255 * (sdf > 0)]])
    np.savez(IN / "c_Y.npz", data=flows)
    import_data(IN, OUT, "flowbench")
    np.testing.assert_array_equal(shot("shot_c_000000").w, flows[0, 2] * (sdf > 0))
    assert roles() == ("SDF Re", "u v w p")


def test_flowbench_faults():
    cavity([100], 6, [0] * 4)
    refused("flowbench", "nurbs_X.npz: .*none of FlowBench's cavity layouts")
    np.savez(IN / "nurbs_Y.npz", flow=noise(2))
    refused("flowbench", "^in/nurbs_Y.npz: it has no array named 'data', only flow")


POSITIONS = {"x-coordinate": np.arange(NX) / 8, "y-coordinate": np.arange(NY) / 4}


def test_pdebench_darcy():
    nu, flow = noise(4, NX, NY), noise(4, 1, NX, NY, seed=1)
    write_h5(IN / "2D_DarcyFlow_beta0.5_Train.hdf5", {"nu": nu, "tensor": flow, **POSITIONS})
    assert import_data(IN, OUT, "pdebench") == 4
    one = shot("shot_2D_DarcyFlow_beta0.5_Train_000001")
    np.testing.assert_array_equal([one.nu, one.u], [nu[1].T, flow[1, 0].T])
    assert (one.beta.item(), one.x[1], one.y[1]) == (0.5, 1 / 8, 1 / 4)
    assert roles() == ("nu beta", "u") and trains()


def test_pdebench_compressible_flow_needs_a_time():
    names = ("density", "pressure", "Vx", "Vy", "Vz")
    fields = {name: noise(2, 3, 10, 9, 8, seed=seed) for seed, name in enumerate(names)}
    write_h5(IN / "3D_CFD_M0.1_Eta1e-08.hdf5", fields)
    refused("pdebench", "hdf5: it has 3 time steps.*--time last")
    refused("pdebench", "3 time steps. --time counts them from 0", time="3")
    import_data(IN, OUT, "pdebench", time="1")
    one = shot("shot_3D_CFD_M0.1_Eta1e-08_000001")
    np.testing.assert_array_equal([one.w, one.w_initial], fields["Vz"][1, [1, 0]].swapaxes(1, 3))
    assert roles()[1] == "u v w p density" and one.Eta == 1e-8


def test_pdebench_groups_and_incompressible_flow():
    data, velocity, force = noise(3, NX, NY, 2), noise(1, 3, NX, NY, 2), noise(1, NX, NY, 2, seed=1)
    write_h5(IN / "react.h5", {"0000/data": 2 * data, "0001/data": data, "0001/grid/y": range(NX)})
    refused("pdebench", "nothing is left to be a model's input", time="0")
    import_data(IN, OUT, "pdebench", time="last")
    np.testing.assert_array_equal(shot("shot_react_000001").inhibitor, data[2, :, :, 1])
    fields = {"velocity": velocity, "force": force, "particles": velocity[..., :1]}
    import_data(write_h5(IN / "ns.h5", fields), OUT / "ns", "pdebench", time="last")
    one = shot("ns/shot_ns_000000")
    np.testing.assert_array_equal([one.v, one.force_x], [velocity[0, 2].T[1], force[0].T[0]])


@pytest.mark.parametrize("rows", [16, 12])
def test_pdebench_stores_reaction_with_y_first_and_shallow_water_with_x_first(rows):
    x, y = np.linspace(1, 2, 16), np.linspace(3, 5, rows)
    grid = {"0000/grid/x": x, "0000/grid/y": y}
    reaction = np.stack(np.meshgrid(x, y, indexing="xy"), -1)
    water = np.meshgrid(x, y, indexing="ij")[0][..., None]
    for name, state in (("activator", reaction), ("h", water)):
        source = write_h5(
            IN / f"{name}.h5", {"0000/data": np.stack([0 * state + 1, state]), **grid}
        )
        import_data(source, OUT / name, "pdebench", time="last")
        one = shot(f"{name}/shot_{name}_000000")
        np.testing.assert_allclose(one[name], np.tile(x, (rows, 1)), rtol=1e-6)
        np.testing.assert_allclose(one.y, y)


def test_pdebench_mach_numbers():
    stated = {"KH_M01_dk1": 0.1, "Turb_M05": 0.5, "Turb_M1": 1, "A_M10": 10, "Rand_M0.1_a": 0.1}
    stated |= {"renamed_M7": 0.25}
    for seed, name in enumerate(stated):
        fields = {n: noise(1, 2, 8, 8, seed=seed) for n in ("density", "pressure", "Vx", "Vy")}
        write_h5(IN / f"{name}.hdf5", fields)
    with h5py.File(IN / "renamed_M7.hdf5", "a") as file:
        file.attrs["M"] = 0.25  # The attribute wins over the name.
    import_data(IN, OUT, "pdebench", time="last")
    assert {name: shot(f"shot_{name}_000000").M.item() for name in stated} == pytest.approx(stated)


def test_pdebench_faults():
    path = write_h5(IN / "a.h5", {"tensor": noise(2, 5, 64)})
    refused("pdebench", "Only PDEBench's 2-D and 3-D")
    write_h5(path, {"u": noise(NX, NY)})
    refused("pdebench", "none of PDEBench's layouts")
    fields = {"nu": noise(2, NX, NY), "tensor": noise(2, 1, NX, NY)}
    write_h5(path, fields | {"x-coordinate": np.arange(NX) ** 1.2})
    refused("pdebench", "a.h5: in sample 0, the grid is stretched: x")
    path.write_bytes(path.read_bytes()[:4000])
    refused("pdebench", "a.h5: it is damaged.*truncated")
    for shape, message in [
        ((1, 1, 10**6, 10**6), "at most 134,217,728"),
        ((10**9, 1, 8, 8), "1,000,000"),
    ]:
        with h5py.File(path, "w") as file:
            file.create_dataset("tensor", shape, "f4", chunks=(1, 1, 8, 8))
        refused("pdebench", message)


def test_the_well():
    arrays = well(IN / "data/train/flow.hdf5")
    well(IN / "data/valid/flow.hdf5")
    refused("the-well", "flow.hdf5: it has 3 time steps")
    assert import_data(IN, OUT, "the-well", time="last") == 8
    one, fluid = shot("val/shot_val_flow_000002"), ~arrays["mask"][2].T
    np.testing.assert_array_equal(one.SDF > 0, fluid)
    np.testing.assert_array_equal([one.u, one.v], arrays["velocity"][2, 2].T * fluid)
    np.testing.assert_array_equal(one.p_initial, arrays["pressure"][2, 0].T)
    np.testing.assert_array_equal(one.D_xy, arrays["D"][2, 2, :, :, 0, 1].T * fluid)
    np.testing.assert_array_equal(one.depth[:, 5], arrays["depth"])
    np.testing.assert_array_equal(one.slope[5], arrays["slope"][2, :, 0])
    assert (one.Re.item(), one.energy.item(), one.SDF[6, 5]) == (52, 7, 1.25)
    inputs, targets = roles()
    assert inputs.startswith("SDF depth slope Re p_initial") and "energy" not in inputs
    assert targets == "p u v D_xx D_xy D_yx D_yy" and trains()


@pytest.mark.parametrize(
    ("item", "attribute", "value", "message"),
    [
        ("/", "grid_type", "spherical", "its grid is spherical"),
        ("dimensions", "spatial_dims", [], "it lacks The Well's `dimensions`"),
        ("t0_fields/slope", "time_varying", True, r"t0_fields/slope has the shape \(4, 24, 1\)"),
        ("t1_fields", "field_names", ["B"], "it has no array of real numbers named t1_fields/B"),
    ],
)
def test_the_well_faults(item, attribute, value, message):
    well(IN / "a.hdf5")
    with h5py.File(IN / "a.hdf5", "a") as file:
        file[item].attrs[attribute] = value
    refused("the-well", f"a.hdf5: {message}", time="1")
