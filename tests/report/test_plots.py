import shutil

import numpy as np
import pytest
import xarray as xr
from result_files import write_predictions, write_run
from support import plain_fields, run

from hpc_train import InputError, load_predictions, load_results, plots


def lines(figure):
    return {line.get_label(): line for line in figure.axes[0].lines}


def images(figure):
    return [image for axes in figure.axes for image in axes.images]


def test_curves_are_the_history_with_restarts_and_stages(trained):
    drawn = lines(plots.losses(trained, "loss"))
    expected = load_results(trained).loss_validation[0]
    np.testing.assert_array_equal(drawn["validation"].get_ydata(), expected)
    assert drawn["restart"].get_xdata()[0] == 1.5
    assert lines(plots.losses(write_run("staged").root))["new stage"].get_xdata()[0] == 4.5
    with pytest.raises(InputError, match="Did you mean 'loss'"):
        plots.losses(trained, "los")


def test_fields_and_profiles_are_the_files_values(trained):
    worst = load_predictions(trained, "validation").sortby("rel_l2").isel(sample=-1)
    truth, predicted, error = images(plots.fields(trained, "worst", "validation"))[:3]
    for image, field in (
        (truth, worst.u),
        (predicted, worst.u_hat),
        (error, worst.u_hat - worst.u),
    ):
        np.testing.assert_array_equal(image.get_array().filled(np.nan), field.where(worst.SDF > 0))
    low, high = truth.get_clim()
    assert predicted.get_clim() == (low, high) and sum(error.get_clim()) == 0
    assert low <= predicted.get_array().min() and truth.get_array().max() <= high
    label, line = next(
        iter(lines(plots.profiles(trained, worst.shot.item(), "validation")).items())
    )
    column = worst.sel(x=float(label.removeprefix("x = ")), method="nearest")
    np.testing.assert_array_equal(line.get_xdata(), column.u)


def test_spectrum_and_seams_find_what_was_planted(page_of):
    """On an oblong grid with neither solids nor a velocity."""
    x = np.arange(64) * np.ones((32, 1))
    truth = {r"T$\of$": np.sin(2 * np.pi * x / 16)}
    write_predictions("waves", truth, 0.01 * np.sin(2 * np.pi * x / 4))
    figure = plots.spectrum("waves")
    assert figure._repr_png_().startswith(b"\x89PNG")
    peaks = [line.get_xdata()[line.get_ydata().argmax()] for line in figure.axes[0].lines]
    assert peaks == [1 / 16, 1 / 4] and not page_of("waves").findings
    write_predictions("seams", truth, 0.01 * (x >= 32) + 1e-4 * x)
    steps = lines(plots.seams("seams"))["along x"]
    assert steps.get_xdata()[steps.get_ydata().argmax()] == 0.5
    assert page_of("seams").findings[0].startswith("Seams show")


def test_a_3d_sample_is_sliced_through_its_obstacle():
    fields = plain_fields(1, (12, 16, 24))
    distance = fields.pop("SDF")
    write_predictions("run", fields, 0.01 * distance, distance)
    figure = plots.fields("run")
    drawn = [image.get_array() for image in images(figure)]
    assert [field.shape for field in drawn] == [(16, 24)] * 6 + [(12, 24)] * 6
    assert drawn[0].mask.sum() == (distance <= 0).sum((1, 2)).max()
    assert drawn[6].mask.sum() == (distance <= 0).sum((0, 2)).max()
    assert plots.profiles("run").axes[0].lines and plots.spectrum("run").axes[0].lines


def test_predictions_of_all_ranks_are_joined_and_a_lost_file_is_named():
    paths = write_predictions("run", {"u": np.eye(16)}, np.eye(16), ranks=4)
    joined = load_predictions("run", "test")
    assert joined.shot.values.tolist() == ["a", "b", "c"] and joined.u_hat.dims[0] == "sample"
    assert joined.u_hat.sel(shot="b").max() == 4
    with pytest.raises(InputError, match="holds no validation predictions"):
        load_predictions("run", "validation")
    paths.predictions("test", 0).unlink()
    with pytest.raises(InputError, match=r"rank0_000\.h5 is missing"):
        load_predictions("run", "test")
    with pytest.warns(UserWarning, match=r"rank0_000\.h5 is missing"):
        assert lines(plots.error_distribution("run"))["test (2)"].get_xdata()[-1] == 0.03


@pytest.mark.skipif(not shutil.which("ncdump"), reason="needs ncdump, from netcdf-bin")
def test_the_files_describe_themselves_to_ncdump_and_xarray(trained):
    files = list(trained.rglob("*.h5"))
    assert len(files) == 5
    for path in files:
        header, content = run("ncdump", "-h", path), xr.load_dataset(path)
        assert set(content.dims) - {"sample"} <= set(content.coords)
        for name in set(content.variables) - {"shot"}:
            assert f"{name}:units" in header and content[name].long_name
