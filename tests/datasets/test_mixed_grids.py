"""Sets that mix resolutions."""

import numpy as np
import pytest
from ball_flows import ball_flow, write_flows
from support import command, surveyed, write_h5

from hpc_train.datasets.checksum import checksum
from hpc_train.datasets.reader import read_shot
from hpc_train.util.errors import InputError


@pytest.fixture
def mixed(tmp_path):
    write_flows(tmp_path / "mixed/train", range(8), 16)
    write_flows(tmp_path / "mixed/train", range(8, 10), 32)
    return write_flows(tmp_path / "mixed/val", [20], 32).parent


@pytest.mark.parametrize(("dim", "has_coordinates"), [(2, True), (2, False), (3, True)])
def test_a_coarse_shot_is_read_on_the_finest_grid(tmp_path, dim, has_coordinates):
    for cells, seeds in (24, range(3)), (32, [3]):
        write_flows(tmp_path / "train", seeds, cells, dim=dim, has_coordinates=has_coordinates)
    found = surveyed(tmp_path, inputs="SDF,Re", targets="u,v,p,Cd", dim=dim)
    assert found.layout.grid == (32, 32, 48)[-dim:]
    sample, exact = read_shot(found.all_shots[1], found.layout), ball_flow(1, 32, dim=dim)
    fluid = found.layout.fluid_cells(sample)
    assert np.abs(sample["given"][0] - exact["SDF"])[fluid].max() < 1e-3
    assert (sample["given"][1] == 11).all()
    fluid = fluid & (exact["SDF"] > 0)
    for name, field in zip(found.layout.targets, sample["targets1"], strict=True):
        limit = 0.1 if name == "p" else 0.005  # Without its offset, float32 rounds the pressure.
        assert np.abs(field - exact[name])[fluid].max() < limit


def test_check_lists_the_grids_and_warns_of_what_spoils_a_score(mixed, capsys):
    write_flows(mixed / "val", [21], 16)
    write_flows(mixed / "val", [3], 32)
    write_flows(mixed / "test", [22], 16)
    command("check", mixed)
    said = " ".join(capsys.readouterr().out.split())
    assert "train 2 on 32 x 48 and 8 on 16 x 24; validation 2 on 32 x 48; test 1 on 16" in said
    assert "1 validation shots, such as" in said and "No test shot has 32 x 48 cells" in said
    assert "shot32_3.h5 has the inputs of" in said and "1 of the 3 validation and test" in said


def test_drawn_splits_hold_out_fine_shots_alone(tmp_path):
    write_flows(write_flows(tmp_path, range(12), 16), range(12, 14), 32)
    with pytest.raises(InputError, match="would learn from coarse flows alone"):
        command("train", "--data_dir", tmp_path, "--run_dir", "run")
    write_flows(tmp_path, range(14, 18), 32)
    for options in {}, {"split_seed": 3}, {"folds": 2, "fold": 1}:
        shots = surveyed(tmp_path, **options).shots
        assert all(s.name.startswith("shot32") for s in shots["validation"] + shots["test"])
        assert sum(s.name.startswith("shot16") for s in shots["train"]) == 12
    few = surveyed(tmp_path, max_labelled=5).shots["train"]
    assert [shot.name[:6] for shot in few] == ["shot16"] + 4 * ["shot32"]


def arrays(fields, change):
    return {name: change(own) for name, own in fields.items() if np.ndim(own) == 2}


FINE = ball_flow(30, 64)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (FINE | {"x": 2 * FINE["x"]}, "it covers another domain: its x runs from -2.96875"),
        (arrays(ball_flow(30, 32), np.transpose), "axes seem to be exchanged"),
        (arrays(FINE, lambda own: own[:48, :72]), "its domain has another size"),
        (arrays(FINE, lambda own: own[:, :64]), "other proportions"),
        (arrays(FINE, np.copy) | {"SDF": FINE["SDF"] * 32}, "store the coordinates"),
    ],
)
def test_a_stray_shot_is_refused_and_does_not_decide_the_grid(mixed, fields, cause):
    write_h5(mixed / "train/shot_stray.h5", fields)
    assert surveyed(mixed).layout.grid == (32, 48)
    with pytest.raises(InputError, match=f"(?s)bad shots.*: 1\n.*shot_stray.h5.*{cause}"):
        command("check", mixed)


def test_a_transposed_first_shot_is_the_only_fault(tmp_path):
    write_flows(tmp_path, range(6), 16, lambda own: arrays(own, np.copy))
    write_h5(tmp_path / "shot0.h5", arrays(ball_flow(9, 16), np.transpose))
    with pytest.raises(InputError, match=r"(?s): 1\n.*shot0.h5.*axes seem to be exchanged"):
        command("check", tmp_path)


def test_pack_keeps_each_shot_at_its_resolution(mixed, tmp_path):
    write_flows(mixed / "val", [21], 16)
    command("pack", mixed, tmp_path / "packed")
    assert len(list((tmp_path / "packed").glob("*/*.h5"))) == 4
    before, after = (
        {shot.name: checksum(read_shot(shot, found.layout)) for shot in found.all_shots}
        for found in map(surveyed, (mixed, tmp_path / "packed"))
    )
    assert before == after and len(before) == 11
