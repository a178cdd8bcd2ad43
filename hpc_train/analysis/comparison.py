"""A picture of truth, prediction and error, from a run's prediction files."""

from pathlib import Path

import xarray as xr

from hpc_train.paths import InferencePaths, RunPaths
from hpc_train.results.history import read_rows
from hpc_train.results.pictures import draw_fields
from hpc_train.results.status import read_status

_COMPONENTS = ("u", "v")


def draw_comparison(run: Path, picture: Path) -> tuple[float, float]:
    """Draw the median test sample. Returns the test error, and that of the mean field."""
    paths = RunPaths(run)
    scored = InferencePaths(paths.inference, read_status(paths.status)["best_epoch"])
    parts = [xr.load_dataset(path) for path in scored.all_predictions("test")]
    samples = xr.concat(parts, "sample").sortby("rel_l2")
    sample = samples.isel(sample=samples.sizes["sample"] // 2)
    title = (
        f"The median of {samples.sizes['sample']} unseen test flows: "
        f"relative error {float(sample['rel_l2']):.1%}"
    )
    fields = {name: (sample[name].values, sample[f"{name}_hat"].values) for name in _COMPONENTS}
    draw_fields(picture, title, fields, sample["SDF"].values <= 0)

    scores = read_rows(scored.summary)[0][scored.epoch]
    return scores["rel_l2_test"], scores["rel_l2_mean_field_test"]
