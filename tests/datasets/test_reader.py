import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import plain_fields, plain_set, read_all, surveyed, write_h5

from hpc_train import InputError
from hpc_train.geometry.grids import join_patches, split_patches


def read(path, inputs=("SDF",)):
    alone = path.with_name(f"{path.stem}_set")
    alone.mkdir()
    (alone / path.name).symlink_to(path)
    return read_all(alone, inputs=inputs)[0]


@given(st.lists(st.integers(1, 4), min_size=2, max_size=3), st.integers(1, 4))
def test_patches_join_as_they_were_split(patch, count):
    field = np.random.default_rng(0).random([count * side for side in patch])
    patches = split_patches(field, count)
    corner = (slice(patch[0]), *(slice(-side, None) for side in patch[1:]))
    np.testing.assert_array_equal(patches[(0, *[-1] * (len(patch) - 1))], field[corner])
    np.testing.assert_array_equal(join_patches(patches), field)


def test_both_layouts_give_the_same_sample(tmp_path):
    from hpc_train.datasets.writer import write_patched

    fields = plain_fields(0, (64, 64))
    plain = read(write_h5(tmp_path / "plain.h5", fields))
    sdf = fields.pop("SDF")
    write_patched(tmp_path / "p.h5", sdf, fields, levels=3, domain=(-1, 1), number=0, attributes={})
    patched = read(tmp_path / "p.h5")
    assert plain.keys() == patched.keys()
    for name in plain:
        np.testing.assert_array_equal(plain[name], patched[name])
    assert plain["targets0"][0, 0, 0] == pytest.approx(fields["u"][:4, :4].mean())


def test_big_endian_doubles_and_a_scalar_input(tmp_path):
    fields = plain_fields(0)
    doubles = {name: values.astype(">f8") for name, values in fields.items()}
    sample = read(write_h5(tmp_path / "a.h5", doubles | {"Re": 30}), ("Re", "SDF"))
    np.testing.assert_array_equal(sample["given"], [np.full((16, 16), 30), fields["SDF"]])
    assert sample["given"].dtype == np.float32


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f["v"].__setitem__((0, 3), np.nan), r"v is NaN.* \(y, x\) = \(0, 3\)"),
        (lambda f: f["u"].__setitem__((0, 0), 9.96921e36), "u is NaN, infinite or unwritten in 1"),
        (lambda f: f["SDF"].__setitem__((0, 8), np.inf), "SDF is NaN, infinite"),
        (lambda f: f.update(vy=f.pop("v")), "no field v; its fields are SDF, u, vy.*mean 'vy'"),
        (lambda f: f.update(v=f["v"][:8]), r"v has the shape \(8, 16\), where the set has"),
        (lambda f: f.update(u=f["u"].ravel()), r"must be on \(y, x\)"),
        (lambda f: f.update(u="fast"), "u does not hold real numbers"),
        (lambda f: f.update(SDF=-abs(f["SDF"])), "no fluid cell"),
    ],
)
def test_a_faulty_shot_is_named_with_its_cause(tmp_path, change, message):
    fields = plain_fields(0)
    change(fields)
    with pytest.raises(InputError, match=f"bad.h5: .*{message}"):
        read(write_h5(tmp_path / "bad.h5", fields))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[:3000], "truncated"),
        (lambda content: b"", "empty"),
        (lambda content: b"u,v\n1,2\n" * 99, "not an HDF5 or NetCDF file"),
    ],
)
def test_an_unreadable_shot(tmp_path, spoil, message):
    path = write_h5(tmp_path / "bad.h5", plain_fields(0))
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=f"bad.h5 cannot be read: it is {message}"):
        read(path)


def test_a_huge_declared_grid_is_refused_unread(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("u", (10**6, 10**6), "f4", chunks=(8, 8))
    with pytest.raises(InputError, match="at most 134,217,728"):
        read(tmp_path / "huge.h5")


@pytest.mark.parametrize(("count", "sizes"), [(3, [1, 1, 1]), (30, [24, 3, 3])])
def test_a_flat_folder_is_split_by_ratio(tmp_path, count, sizes):
    folder = plain_set(tmp_path / "set", count)
    for stray in (".DS_Store", "._shot1.h5", "notes.txt"):
        (folder / stray).write_text("x")
    write_h5(folder / "mesh.h5", {"points": np.zeros((9, 3))})
    (folder / "shot2.h5").rename(folder / "extra.h5")
    shots = surveyed(folder).shots
    assert [len(paths) for paths in shots.values()] == sizes
    assert len({path for paths in shots.values() for path in paths}) == count
    assert list(surveyed(folder, validation_ratio=0).shots) == ["train", "test"]
