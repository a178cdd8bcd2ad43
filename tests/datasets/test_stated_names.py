"""Names of masks, patches and coordinates that mean something other than they seem to."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from support import plain_fields, read_all, write_h5

from hpc_train import InputError
from hpc_train.importers import import_data

FIELDS = plain_fields(0, (16, 16))
FLUID = FIELDS["SDF"] > 0
FLOW = {name: FIELDS[name] for name in "uv"}


def fluid_of(folder, fields, **options):
    for number in range(3):
        write_h5(folder / f"shot{number}.h5", fields)
    return read_all(folder, **options)[0]["fluid0"][0]


def imported(folder, format_name, **options):
    import_data(folder, folder / "out", format_name, **options)
    return xr.load_dataset(min(Path(folder, "out").glob("*.h5")))


@pytest.mark.parametrize("samples", [16, 17])
def test_a_swept_position_is_no_coordinate(tmp_path, samples):
    many = {name: np.stack([FIELDS[name]] * samples) for name in ("SDF", "u", "v")}
    write_h5(tmp_path / "all.h5", many | {"x_center": np.linspace(0.6, 0.4, samples)})
    read = read_all(tmp_path, dim=2)
    assert len(read) == samples
    np.testing.assert_array_equal(read[0]["fluid0"][0], FLUID)


def test_a_coordinate_may_carry_its_unit(tmp_path):
    fields = {name: values[::-1] for name, values in FIELDS.items()}
    fields |= {"x_mm": np.arange(16) / 2, "y_mm": -np.arange(16) / 2}
    np.testing.assert_array_equal(fluid_of(tmp_path, fields), FLUID)


def test_a_side_without_any_value_is_solid(tmp_path):
    fields = {"SDF": -FIELDS["SDF"], "p": np.where(FLUID, FIELDS["u"], np.nan)}
    np.testing.assert_array_equal(fluid_of(tmp_path, fields, targets="p"), FLUID)


def test_true_may_be_minus_one(tmp_path):
    fields = FLOW | {"solid": -1 * ~FLUID}
    np.testing.assert_array_equal(fluid_of(tmp_path / "set", fields), FLUID)
    np.savez(tmp_path / "a.npz", **fields)
    np.testing.assert_array_equal(imported(tmp_path, "npz").SDF > 0, FLUID)


def test_an_import_stops_if_the_flow_contradicts_the_name_of_a_mask(tmp_path):
    np.savez(tmp_path / "a.npz", **FLOW, solid=FLUID)
    with pytest.raises(InputError, match=r"by its name, solid is lower .* --fluid_side"):
        imported(tmp_path, "npz")
    np.testing.assert_array_equal(imported(tmp_path, "npz", fluid_side="positive").SDF > 0, FLUID)


def test_flowbench_takes_the_side_that_its_refusal_asks_for(tmp_path):
    speed = np.where(FLUID, 1, 0.05) * (1 + np.arange(256).reshape(16, 16) / 256)
    np.savez(tmp_path / "a_X.npz", data=[[0 * speed + 50, -FIELDS["SDF"], 255 * FLUID]])
    np.savez(tmp_path / "a_Y.npz", data=[[speed] * 3])
    with pytest.raises(InputError, match="--fluid_side positive or negative"):
        imported(tmp_path, "flowbench")
    shot = imported(tmp_path, "flowbench", fluid_side="negative")
    np.testing.assert_array_equal(shot.SDF > 0, FLUID)
