"""Building files like those of published sets, and looking at what is imported from them."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
import yaml
from support import write_h5

from hpc_train import InputError
from hpc_train.importers import import_data

IN, OUT = Path("in"), Path("out")
NX, NY = 24, 16


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(1, 2, shape).astype(np.float32)


def shot(name):
    return xr.load_dataset(OUT / f"{name}.h5")


def roles():
    manifest = yaml.safe_load((OUT / "dataset.yaml").read_text())
    return " ".join(manifest["inputs"]), " ".join(manifest["targets"])


def refused(format_name, message, source=IN, **options):
    with pytest.raises(InputError, match=message):
        import_data(source, OUT, format_name, **options)
    assert list(Path().iterdir()) == [IN]


def well(path):
    """4 runs of 3 steps, with each way in which a field may lack an axis."""
    maze = np.zeros((4, NX, NY), bool)
    maze[2, 4:10, 2:4] = True
    arrays = {
        "t0_fields/pressure": (noise(4, 3, NX, NY), 1, 1, [1, 1]),
        "t0_fields/depth": (noise(NY), 0, 0, [0, 1]),
        "t0_fields/slope": (noise(4, NX, 1), 1, 0, [1, 0]),
        "t1_fields/velocity": (noise(4, 3, NX, NY, 2), 1, 1, [1, 1]),
        "t2_fields/D": (noise(4, 3, NX, NY, 2, 2), 1, 1, [1, 1]),
        "scalars/Re": (np.arange(4) + 50, 1, 0, []),
        "scalars/energy": (np.array([5, 6, 7]), 0, 1, []),
        "boundary_conditions/maze/mask": (maze, 1, 0, []),
        "dimensions/x": (np.arange(NX) / 2, 0, 0, []),
        "dimensions/y": (np.arange(NY) / 2, 0, 0, []),
        "dimensions/time": (np.arange(3), 0, 0, []),
    }
    values = {name: entry[0] for name, entry in arrays.items()}
    with h5py.File(write_h5(path, values), "a") as file:
        file.attrs.update(n_trajectories=4, grid_type="cartesian")
        file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
        file["boundary_conditions/maze"].attrs.update(
            bc_type="WALL", associated_dims=["x", "y"], sample_varying=True
        )
        for name, (_, sample, time, space) in arrays.items():
            file[name].attrs.update(sample_varying=bool(sample), time_varying=bool(time))
            if space:
                file[name].attrs["dim_varying"] = np.array(space, bool)
            file[name].parent.attrs["field_names"] = list(file[name].parent)
    return {name.rpartition("/")[2]: array for name, array in values.items()}
