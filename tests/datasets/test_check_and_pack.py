import json
import shutil

import h5py
import numpy as np
import pytest
import xarray as xr
from support import (
    assert_same_run,
    cli,
    command,
    infer,
    plain_fields,
    plain_set,
    read_all,
    snapshot,
    train,
    write_h5,
)

from hpc_train import InputError
from hpc_train.datasets import check


def test_check_describes_a_sound_set(tmp_path, capsys):
    for number, split in enumerate(["train", "train", "test"]):
        write_h5(tmp_path / "set" / split / f"{number}.h5", plain_fields(number, (16, 24)))
    command("check", tmp_path / "set")
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    v = plain_fields(2, (16, 24))["v"]
    assert ["shots", "2", "1"] in lines
    assert next(line for line in lines if line[:1] == ["v"])[4:] == [
        f"{v.min():.4g}",
        "to",
        f"{v.max():.4g}",
    ]
    assert lines[1][:4] == ["Grid:", "16", "x", "24"]
    assert any(line[:1] == ["Memory"] for line in lines)


def spoil(folder):
    """The faults, by file."""
    for number in range(12):
        write_h5(folder / "train" / f"shot{number:02}.h5", plain_fields(number))
    train = folder / "train"
    (train / "shot00.h5").write_bytes((train / "shot00.h5").read_bytes()[:2000])
    write_h5(train / "shot01.h5", {k: v for k, v in plain_fields(1).items() if k != "v"})
    write_h5(train / "shot02.h5", plain_fields(2, (16, 20)))
    write_h5(train / "shot03.h5", plain_fields(3) | {"u": np.full((16, 16), np.nan)})
    with h5py.File(train / "shot04.h5", "w") as file:
        file.create_dataset("u", (10**5, 10**5), "f4", chunks=(8, 8))
    write_h5(folder / "test" / "other.h5", {k: v.astype(">f8") for k, v in plain_fields(7).items()})
    return {
        "shot00.h5": "truncated",
        "shot01.h5": "no field v",
        "shot02.h5": "16 x 20 cells, where the set has 16 x 16",
        "shot03.h5": "u is NaN",
        "shot04.h5": "at most 134,217,728",
        "other.h5": f"same flow as {train / 'shot07.h5'}",
    }


def assert_listed(message, faults):
    lines = message.partition("bad shots in")[2].splitlines()[1:]
    assert len(lines) == len(faults)
    for line, (name, cause) in zip(lines, faults.items(), strict=True):
        assert name in line
        assert cause in line


def test_check_lists_every_bad_file_and_exits_2(tmp_path):
    faults = spoil(tmp_path / "set")
    assert_listed(cli("check", tmp_path / "set", status=2), faults)


def test_check_in_parallel(tmp_path, monkeypatch):
    faults = spoil(tmp_path / "set")
    monkeypatch.setattr(check, "_BYTES_PER_TASK", 10_000)
    with pytest.raises(InputError) as refusal:
        command("check", tmp_path / "set", "--workers", 2)
    assert_listed(str(refusal.value), faults)


def test_check_of_a_set_without_one_readable_file(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.nc").touch()
    with pytest.raises(InputError) as refusal:
        command("check", tmp_path)
    assert_listed(str(refusal.value), {"a.nc": "empty", "b.nc": "empty"})


def test_training_warns_of_a_test_flow_that_it_trains_on(data, capsys):
    shutil.copy(data / "train" / "shot000003.h5", data / "test" / "copy.h5")
    train(data_dir=data, max_steps=1)
    assert "test/copy has the checksum of train/shot000003" in capsys.readouterr().out


def test_a_packed_set_trains_and_infers_alike(tiny, tmp_path):
    packed = tmp_path / "packed"
    command("pack", tiny, packed, "--file_size", 1.2e-4)
    assert [len(list((packed / split).iterdir())) for split in ("train", "val")] == [3, 1]
    train(data_dir=tiny, run_dir="small", n_epochs=2)
    train(
        data_dir=packed, run_dir="large", n_epochs=2, loading="stream", workers=0, stage_to="fast"
    )
    assert_same_run(tmp_path / "small", tmp_path / "large")
    assert infer("small") == infer("large")
    predictions = xr.load_dataset(next(tmp_path.glob("large/inference/predictions_test*")))
    assert list(predictions.shot) == ["shot900000"]
    train(data_dir=packed, run_dir="small", n_epochs=3)  # The run knows them as its own data.

    with pytest.raises(InputError, match="is packed"):
        command("generate", packed, "--patch", 8, "--reynolds", 12)

    original = xr.load_dataset(tiny / "train" / "shot000006.h5")
    file = xr.load_dataset(packed / "train" / "pack000001.h5")
    copy = file.isel(sample=list(file.shot).index("shot000006"))
    np.testing.assert_array_equal(copy.p_lv1, original.p_lv1)
    assert json.loads(copy.attributes.item())["residual"] == original.residual


def test_packing_applies_the_reading_options_and_can_be_repeated(tmp_path):
    (tmp_path / "set").mkdir()
    for number in range(5):
        fields = plain_fields(number, (16, 20))
        shot = xr.Dataset(
            {"Ux": (("x", "y"), fields["u"].T), "V": (("y", "x"), fields["v"]), "Re": 1.0 + number},
            {"x": np.arange(20) / 4 - 1, "y": np.arange(16) / 4},
        )
        shot.assign(mask=(("y", "x"), fields["SDF"] <= 0)).to_netcdf(tmp_path / f"set/{number}.nc")
    command("pack", "set", "once", "--rename", "Ux=u", "--inputs", "SDF,Re")
    command("pack", "once", "twice", "--file_size", 1e-6)
    expected = read_all("set", rename="Ux=u", inputs="SDF,Re")
    for folder in ("once", "twice"):
        np.testing.assert_equal(read_all(folder), expected)
    np.testing.assert_array_equal(xr.load_dataset("twice/pack000004.h5").x, shot.x)


def test_pack_leaves_nothing_after_a_fault_and_never_overwrites(tmp_path):
    folder = plain_set(tmp_path / "set", 8)
    before = snapshot(folder)
    with pytest.raises(InputError, match="exists already"):
        command("pack", folder, folder)
    assert snapshot(folder) == before
    (folder / "shot7.h5").write_bytes(b"")
    with pytest.raises(InputError, match=r"shot7\.h5 cannot be read"):
        command("pack", folder, tmp_path / "packed")
    assert list(tmp_path.iterdir()) == [folder]


def test_pack_keeps_what_training_does_not_read_or_says_so(tmp_path, capsys):
    fields = plain_fields(0)
    extra = {
        "T": fields["u"] + 1,
        "y_plus": fields["v"],
        "turb/k": 2 * fields["u"],
        "id": 123456789,
    }
    odd = {"%err": fields["u"], "attributes": "text", "history": np.arange(99)}
    with h5py.File(write_h5(tmp_path / "set/a.h5", fields | extra | odd), "a") as file:
        file.attrs["Re"], file["gone"] = 40, h5py.ExternalLink("nowhere.h5", "x")
    command("pack", "set", "packed")
    assert "nor numbers: %err, attributes, gone, history." in capsys.readouterr().out
    options = {"inputs": "SDF,Re,y_plus", "targets": "T,k", "fluid_side": "positive"}
    np.testing.assert_equal(read_all("packed", **options), read_all("set", **options))
    assert xr.load_dataset("packed/pack000000.h5").id == 123456789


def test_check_warns_of_what_a_model_cannot_tell_apart(tmp_path, capsys):
    for number, step in enumerate([1, 1, 10]):
        fields = plain_fields(number // 2) | dict.fromkeys("xy", step * np.arange(16))
        write_h5(tmp_path / f"{number}.h5", fields | {"v": fields["v"] * (1 + number)})
    command("check", tmp_path)
    said = capsys.readouterr().out
    assert "and another flow (such shots: 1)" in said
    assert "2.h5 has other cell sizes" in said
