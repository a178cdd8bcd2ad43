"""A mesh run's test errors, beside those of copying the most similar training case.

    python jobs/benchmarks/nearest_case.py RUN SHAPES.csv

First run `hpc-train infer RUN --splits train,test`. Cases are compared by the columns of the table.
Each point takes the values at the nearest point of the copied case.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from hpc_train import load_predictions
from hpc_train.geometry.grids import Array
from hpc_train.util.quantities import relative_errors


def fields(found: xr.Dataset, index: int, axis: str, names: list[str]) -> Array:
    """On (name, row), for one case."""
    counts = found[f"{axis}_count"].values
    rows = slice(counts[:index].sum(), counts[: index + 1].sum())
    return np.array([found[name].values[rows] for name in names if name in found])


def copied_errors(train: xr.Dataset, source: int, test: xr.Dataset, case: int) -> dict[str, float]:
    errors = {}
    for axis, prefix in (("point", ""), ("face", "face_")):
        if axis not in test.dims:
            continue
        names = [str(n) for n in test if test[n].dims == (axis,) and f"{n}_hat" in test]
        places = [prefix + name for name in "xyz"]
        tree = KDTree(fields(train, source, axis, places).T)
        nearest = tree.query(fields(test, case, axis, places).T)[1]
        copy, truth = (
            fields(train, source, axis, names)[:, nearest],
            fields(test, case, axis, names),
        )
        errors |= relative_errors(names, copy, truth, np.ones(len(nearest), bool), {})
    del errors["rel_error"]
    if "Cd" in test:
        errors["Cd_error"] = abs(float(train.Cd[source]) / float(test.Cd[case]) - 1)
        errors["Cl_error"] = abs(float(train.Cl[source]) - float(test.Cl[case]))
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("table", type=Path, help="One row per case, with a column `case`.")
    given = parser.parse_args()
    train, test = (load_predictions(given.run, split) for split in ("train", "test"))
    table = pd.read_csv(given.table, dtype={"case": str}, index_col="case")
    table = table.loc[:, table.std() > 0]
    table = (table / table.std()).rename(index="shot_{}".format)  # As `import` names the shots.
    known, unseen = (table.loc[own.shot.values] for own in (train, test))
    nearest = KDTree(known).query(unseen)[1]
    copied = pd.DataFrame(copied_errors(train, own, test, n) for n, own in enumerate(nearest))
    print("| Error | Model | Nearest case | Ratio |")
    for name, baseline in copied.filter(list(test)).mean().items():
        own = float(test[name].mean())
        print(f"| {name} | {own:.3g} | {baseline:.3g} | {baseline / own:.1f} |")


if __name__ == "__main__":
    main()
