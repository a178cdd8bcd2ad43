"""Print the relative L2 differences of velocity and pressure between two 2-D shots."""

import argparse
import re

import numpy as np
import xarray as xr


def load(path: str) -> dict[str, np.ndarray]:
    """The fields on (y, x); of a patched shot, the finest level."""
    shot = xr.load_dataset(path)
    levels = [int(found[1]) for name in shot if (found := re.fullmatch(r"u_lv(\d+)", str(name)))]
    names = ("SDF", "u", "v", "p")
    if not levels:
        return {name: shot[name].values for name in names}
    return {
        name: np.block([list(row) for row in shot[f"{name}_lv{max(levels)}"].values])
        for name in names
    }


def plot(reference: dict[str, np.ndarray], other: dict[str, np.ndarray], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 5.5), layout="constrained")
    for (top, bottom), name in zip(figure.subplots(2, 4).T, reference, strict=True):
        difference = other[name] - reference[name]
        limit = np.abs(difference).max() or 1.0
        figure.colorbar(top.imshow(reference[name], origin="lower"))
        figure.colorbar(
            bottom.imshow(difference, "RdBu_r", vmin=-limit, vmax=limit, origin="lower")
        )
        top.set_title(f"{name}, reference")
        bottom.set_title("other minus reference")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference")
    parser.add_argument("other")
    parser.add_argument("--plot", metavar="FILE.png", help="also draw the differences")
    arguments = parser.parse_args()
    reference, other = load(arguments.reference), load(arguments.other)
    if reference["u"].shape != other["u"].shape:
        parser.error(f"the grids differ: {reference['u'].shape} and {other['u'].shape}")
    fluid = (reference["SDF"] > 0) & (other["SDF"] > 0)
    for title, names in (("velocity", "uv"), ("pressure", "p")):
        one, two = (np.stack([shot[name][fluid] for name in names]) for shot in (reference, other))
        print(f"{title}: {np.linalg.norm(two - one) / np.linalg.norm(one):.2%}")
    if arguments.plot:
        plot(reference, other, arguments.plot)


if __name__ == "__main__":
    main()
