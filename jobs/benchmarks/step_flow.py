"""Write the 500 flows over a step of the smithers package (SISSA mathLab, MIT) as VTK cases.

    pip download --no-deps smithers==0.0.1
    python jobs/benchmarks/step_flow.py smithers-0.0.1-*.whl CASES
    hpc-train import CASES DATA --format vtk --parameters CASES/parameters.csv

The first 20 are for training and the next 20 for validation. The inlet speeds are in random order.
"""

import argparse
from pathlib import Path

import numpy as np
import pyvista as pv

_FOLDER = "smithers/dataset/datasets/navier_stokes"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("wheel", type=Path)
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    with np.load(given.wheel) as archive:  # A wheel is a zip file, as an .npz file is.
        flows, speeds, nodes, triangles = (
            archive[f"{_FOLDER}/{name}"] for name in ("snapshots", "params", "coords", "triangles")
        )
    zeros, rows = np.zeros(nodes.shape[1]), ["case,speed"]
    mesh = pv.PolyData.from_regular_faces(np.c_[nodes.T, zeros], triangles.astype(int))
    for number, (u, v, p) in enumerate(flows.reshape(len(flows), 3, -1)):
        folder = given.out / ("train" if number < 20 else "val" if number < 40 else "test")
        folder.mkdir(parents=True, exist_ok=True)
        mesh["U"], mesh["p"] = np.c_[u, v, zeros], p
        mesh.save(folder / f"case{number:03}.vtp")
        rows.append(f"case{number:03},{speeds[number, 0]}")
    (given.out / "parameters.csv").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    main()
