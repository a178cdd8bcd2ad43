"""Files of many samples: read in linear time however they are chunked, and from MATLAB."""

import math
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch
import xarray as xr
from scipy.io import savemat
from support import command, plain_fields, read_all, run, surveyed, train, weights, write_h5

from hpc_train import InputError
from hpc_train.datasets.files import classic, hdf5, matlab, unpacking

COUNT, GRID = 24, (16, 20)
FLOWS = [plain_fields(seed, GRID) for seed in range(COUNT)]
STACKS = {name: np.stack([flow[name] for flow in FLOWS]) for name in FLOWS[0]}


@pytest.fixture
def decoded(monkeypatch, tmp_path):
    """By variable, the cells of all chunks that reads have touched. Slabs and blocks are tiny."""
    counts = Counter()

    def counting(read):
        def block(variable, parts):
            if len(parts) == 3:
                chunk = getattr(variable, "_chunk", None) or variable.shape
                pairs = zip(parts, chunk, variable.shape, strict=True)
                counts[variable.name] += math.prod(
                    min(-(-part.stop // side) * side, end) - part.start // side * side
                    for part, side, end in pairs
                )
            return read(variable, parts)

        return block

    for kind in (hdf5._Dataset, classic._ClassicVariable, matlab._MatlabArray):
        monkeypatch.setattr(kind, "block", counting(kind.block))
    for module in (unpacking, matlab):
        monkeypatch.setattr(module, "SMALL_SLAB", 100)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return counts


def compressed(path, chunks, rows=slice(None)):
    """`chunks` gives the axes' order too."""
    fields = {name: (("sample", "y", "x"), values[rows]) for name, values in STACKS.items()}
    encoding = {name: {"zlib": True, "chunksizes": tuple(chunks.values())} for name in fields}
    path.parent.mkdir(exist_ok=True)
    xr.Dataset(fields).transpose(*chunks).to_netcdf(path, encoding=encoding)


def samples_first(folder):
    compressed(folder / "all.nc", {"sample": 10, "y": 7, "x": 8})


def samples_last(folder):
    compressed(folder / "all.nc", {"y": 5, "x": 20, "sample": COUNT})


def several_files(folder):
    for start in range(0, COUNT, 8):
        chunks = {"sample": 8, "y": 8, "x": 10}
        compressed(folder / f"part{start:02}.nc", chunks, slice(start, start + 8))


def strided(folder, kind="NETCDF4"):
    folder.mkdir()
    fields = {name: (("sample", "y", "x"), values) for name, values in STACKS.items()}
    xr.Dataset(fields).transpose("y", "x", "sample").to_netcdf(folder / "all.nc", format=kind)


def strided_classic(folder):
    strided(folder, "NETCDF3_64BIT")


def from_matlab(folder):
    folder.mkdir()
    savemat(folder / "all.mat", STACKS, do_compression=True)


def assert_holds_the_flows(folder, **options):
    samples = read_all(folder, **options)
    np.testing.assert_array_equal([sample["given"][0] for sample in samples], STACKS["SDF"])
    np.testing.assert_array_equal([sample["targets0"][1] for sample in samples], STACKS["v"])


@pytest.mark.parametrize(
    "write", [samples_first, samples_last, several_files, strided, strided_classic, from_matlab]
)
def test_check_and_pack_decode_a_chunk_a_few_times_and_not_for_each_sample(
    tmp_path, decoded, write
):
    write(tmp_path / "set")
    for words in (("check", "set"), ("pack", "set", "packed")):
        decoded.clear()
        command(*words, "--dim", 2)
        assert decoded["v"] <= 3.5 * STACKS["v"].size  # At most once for each split.
    assert len(list(tmp_path.glob("hpc_train-unpacked-*/*"))) <= len(STACKS)
    assert_holds_the_flows(tmp_path / "set", dim=2)
    assert_holds_the_flows(tmp_path / "packed")


def test_shuffled_streaming_decodes_nothing_again_and_learns_the_same(tmp_path, decoded):
    samples_first(tmp_path / "set")
    options = {"data_dir": "set", "n_epochs": 3, "workers": 0}
    for loading, passes in (("memory", 3.5), ("stream", 4.5)):
        decoded.clear()
        train(run_dir=loading, loading=loading, **options)
        assert 1 <= decoded["v"] / STACKS["v"].size <= passes
    torch.testing.assert_close(weights("stream"), weights("memory"), rtol=0, atol=0)


def test_a_slab_in_several_blocks(tmp_path, decoded, monkeypatch):
    monkeypatch.setattr(unpacking, "_BLOCK_BYTES", 1000)
    compressed(tmp_path / "set/all.nc", {"y": 3, "sample": 9, "x": 6})
    assert_holds_the_flows(tmp_path / "set")


def test_without_room_the_values_are_right_and_a_warning_names_the_remedy(
    tmp_path, decoded, monkeypatch, capsys
):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    samples_first(tmp_path / "set")
    assert_holds_the_flows(tmp_path / "set")
    assert capsys.readouterr().out.count("Set TMPDIR") == 1
    assert not list(tmp_path.glob("hpc_train-unpacked-*/*"))


def test_a_rewritten_file_is_not_read_from_its_old_slabs(tmp_path, decoded):
    samples_last(tmp_path / "set")
    assert_holds_the_flows(tmp_path / "set")
    with h5py.File("set/all.nc", "r+") as file:
        file["v"][...] *= 2
    np.testing.assert_array_equal(read_all("set")[5]["targets0"][1], 2 * STACKS["v"][5])


def test_the_last_process_removes_the_slabs_and_those_of_a_killed_one(tmp_path):
    with h5py.File("all.h5", "w") as file:
        file.create_dataset("u", data=np.ones((40, 64, 64)), chunks=(40, 8, 8), compression=1)
    (scratch := tmp_path / "scratch").mkdir()
    script = (
        "import os, pathlib; from hpc_train.datasets.files import open_file;"
        "open_file(pathlib.Path('all.h5')).variable('u').values((0, 3));"
    )
    run(sys.executable, "-c", script + "os._exit(0)", env={"TMPDIR": str(scratch)})
    assert [path.stat().st_size for path in scratch.glob("*/*")] == [40 * 64 * 64 * 8]
    run(sys.executable, "-c", script, env={"TMPDIR": str(scratch)})
    assert not list(scratch.iterdir())


def darcy(count=20):
    random = np.random.default_rng(0)
    return {"coeff": 1 + random.random((count, 16, 12)), "sol": random.random((count, 16, 12))}


@pytest.mark.parametrize("wrap", [dict, lambda fields: {"data": fields, "note": "by hand"}])
def test_matlabs_default_format_gives_the_shots_of_version_7_3(tmp_path, capsys, wrap):
    fields = darcy()
    with h5py.File(write_h5(tmp_path / "new/darcy.mat", {}), "r+") as file:
        for name, values in fields.items():
            file.create_dataset(name, data=values.T).attrs["MATLAB_class"] = np.bytes_("double")
    (tmp_path / "old").mkdir()
    savemat("old/darcy.mat", wrap(fields))
    command("check", "old", "--inputs", "coeff", "--targets", "sol")
    assert "Every shot is sound" in capsys.readouterr().out
    old, new = (read_all(folder, inputs="coeff", targets="sol") for folder in ("old", "new"))
    np.testing.assert_equal(old, new)
    np.testing.assert_array_equal([s["targets0"][0] for s in old], fields["sol"].astype("f4"))


@pytest.mark.parametrize("wavelength", [3, 4, 6, 40])
def test_a_wave_along_the_first_axis_is_not_taken_for_samples(tmp_path, wavelength):
    z, y, x = np.ogrid[:20, :16, :12]
    wave = np.sin(2 * np.pi * (z / wavelength + y / 7 + x / 5))
    write_h5(tmp_path / "set/a.h5", {"coeff": wave + 2, "sol": wave})
    with pytest.raises(InputError, match="Pass --dim"):
        surveyed("set", inputs="coeff", targets="sol")


def test_matlab_files_of_one_shot_each_with_a_parameter_and_faults(tmp_path):
    (tmp_path / "set").mkdir()
    for number, flow in enumerate(FLOWS[:7]):
        savemat(f"set/case{number}.mat", flow | {"Re": 10 + number}, do_compression=True)
    given = read_all("set", inputs="SDF,Re")[2]["given"]
    np.testing.assert_array_equal(given, [FLOWS[2]["SDF"], np.full(GRID, 12)])
    savemat("set/case4.mat", FLOWS[4] | {"u": FLOWS[4]["u"] * 1j})
    Path("set/case5.mat").write_bytes(Path("set/case5.mat").read_bytes()[:700])
    Path("set/case6.mat").write_text("1 2 3")
    faults = r"(?s)shots in \S*set: 3(?=.*case4.mat: u does not hold real)(?=.*case5)(?=.*-v7)"
    with pytest.raises(InputError, match=faults):
        command("check", "set")


def test_matlab_sources_beside_converted_shots_are_named_and_unused(tmp_path, capsys):
    samples_first(tmp_path / "set")
    savemat("set/all.mat", STACKS)
    assert len(surveyed("set").all_shots) == COUNT
    assert "all.mat is unused" in capsys.readouterr().out


@pytest.mark.parametrize("file_size", [1, 2e-5])
def test_pack_keeps_float64_where_float32_would_change_a_value(tmp_path, file_size):
    shots = []
    for number, flow in enumerate(FLOWS[:5]):
        wave = flow["v"].astype(float) * (number > 0)  # The first shot does not show the need.
        extras = {"p": 101325 + 1e-3 * wave, "T": 300 + 1e-6 * wave, "huge": 1e60 * wave}
        shots.append(flow | extras | {"tiny": 1e-60 * wave})
        write_h5(tmp_path / f"set/shot{number}.h5", shots[-1])
    fields = ("--inputs", "SDF,T", "--targets", "u,p")
    command("pack", "set", "packed", *fields, "--file_size", file_size)
    packed = xr.concat(map(xr.load_dataset, sorted(Path("packed").glob("*.h5"))), "sample")
    for name in shots[0]:
        np.testing.assert_array_equal(packed[name], [shot[name] for shot in shots])
    assert packed.u.dtype == packed.SDF.dtype == np.float32


def test_a_damaged_chunk_is_blamed_on_its_own_samples(tmp_path, decoded, capsys):
    samples_first(tmp_path / "set")
    with h5py.File("set/all.nc") as file:
        chunk = file["v"].id.get_chunk_info_by_coord((20, 7, 8))
    with open("set/all.nc", "r+b") as file:
        file.seek(chunk.byte_offset + 20)
        file.write(bytes(40))
    with pytest.raises(InputError, match=r"(?s)bad shots in \S*set: 4\n.*sample 20.*damaged"):
        command("check", "set")
    assert "TMPDIR" not in capsys.readouterr().out
