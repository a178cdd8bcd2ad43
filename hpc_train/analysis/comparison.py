"""A picture of truth, prediction and error, from a run's prediction files."""

from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from hpc_train.paths import InferencePaths, RunPaths
from hpc_train.results.history import read_rows
from hpc_train.results.status import read_status

_COMPONENTS = ("u", "v")


def draw_comparison(run: Path, picture: Path) -> tuple[float, float]:
    """Draw the median test sample. Returns the test error, and that of the mean field."""
    paths = RunPaths(run)
    scored = InferencePaths(paths.inference, read_status(paths.status)["best_epoch"])
    parts = [xr.load_dataset(path) for path in scored.all_predictions("test")]
    samples = xr.concat(parts, "sample").sortby("rel_l2")
    sample = samples.isel(sample=samples.sizes["sample"] // 2)
    solid = sample["SDF"].values <= 0

    figure = Figure(figsize=(11, 6.2), layout="constrained")
    figure.suptitle(
        f"The median of {samples.sizes['sample']} unseen test flows: "
        f"relative error {float(sample['rel_l2']):.1%}"
    )
    for row, name in zip(figure.subplots(2, 3), _COMPONENTS, strict=True):
        truth, predicted = (
            np.ma.array(sample[n].values, mask=solid) for n in (name, f"{name}_hat")
        )
        error = predicted - truth
        low, high = min(truth.min(), predicted.min()), max(truth.max(), predicted.max())
        largest = max(-low, high)
        shared = ("viridis", low, high) if name == "u" else ("RdBu_r", -largest, largest)
        panels = {
            "solver": (truth, shared),
            "prediction": (predicted, shared),
            "error": (error, ("PuOr_r", -abs(error).max(), abs(error).max())),
        }
        for axes, (title, (field, (colours, lowest, highest))) in zip(
            row, panels.items(), strict=True
        ):
            image = axes.imshow(field, colours, vmin=lowest, vmax=highest, origin="lower")
            axes.set(title=f"{name}: {title}", xticks=[], yticks=[], facecolor="0.45")
            if title != "solver":
                figure.colorbar(image, ax=axes, shrink=0.9)
    figure.savefig(picture, dpi=90)

    scores = read_rows(scored.summary)[0][scored.epoch]
    return scores["rel_l2_test"], scores["rel_l2_mean_field_test"]
