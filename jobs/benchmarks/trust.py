"""How well a mesh run knows its own errors, and which other signals would have found them.

    python -m jobs.benchmarks.trust RUN DATA [DATA ...] [--signals]

It scores the test splits of the data sets, which `trust_cases.py` makes. A case counts as outside
the training range if its name says so. `--signals` needs a 2-D run that predicts u, v and p.
"""

import argparse
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from hpc_train.datasets.find_files import find_files
from hpc_train.datasets.meshes.reader import read_mesh_shot
from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.geometry.grids import Array
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.problems.mesh.predict.predictor import MeshPredictor
from hpc_train.problems.mesh.prediction import predict_scaled
from hpc_train.runs.trained import load_run
from hpc_train.training.checkpoint import load_checkpoint
from hpc_train.training.checkpoint_files import CheckpointFolder
from jobs.benchmarks.trust_residuals import residuals

SIGNALS = ("distance", "snapshots", "continuity", "shear", "far_field_drag")


def restored(run: Path, epoch: int | None = None) -> MeshPredictor:
    predictor = load_run(run, epoch, torch.device("cpu"))
    assert isinstance(predictor, MeshPredictor)
    return predictor


def true_error(predictor: MeshPredictor, shot: MeshShot, found: Mapping[str, Array]) -> float:
    layout, errors = predictor._training.layout, []
    for quantity in layout.quantities:
        names = [layout.targets.all[column] for column in quantity.columns]
        truth = np.array([shot.value(name) for name in names])
        size = truth if quantity.is_vector else truth - truth.mean()
        errors.append(np.linalg.norm([found[n] for n in names] - truth) / np.linalg.norm(size))
    return float(np.mean(errors))


def scored(predictor: MeshPredictor, path: Path) -> dict[str, float]:
    shot = read_mesh_shot(path, None, None)
    found = predictor.predict_case(case := MeshCase(path.stem, shot, list(range(shot.dim))))
    truth = shot.loads()
    return {
        "outside": "outside" in path.stem,
        "error": true_error(predictor, shot, found),
        "estimated_error": found["estimated_error"],
        "flagged": bool(case.warnings),
        **{n: found[f"{n}_low"] <= truth[n] <= found[f"{n}_high"] for n in ("Cd", "Cl", "Cm")},
        "Cd_half_width": found["Cd_high"] / found["Cd"] - 1,
    }


def other_signals(run: Path, paths: list[Path]) -> pd.DataFrame:
    """The snapshot is the oldest of the last few checkpoints."""
    epochs = [s.epoch for s in CheckpointFolder(run / "checkpoints").listing() if not s.role]
    model, snapshot = (restored(run, epoch)._members[0] for epoch in (None, epochs[0]))
    encoding = model.encoding

    def code(shot: MeshShot) -> Array:
        values = [shot.scalars[name] for name in encoding.layout.inputs.scalars]
        return encoding.code(values, encoding.lengths.surface(shot.wall))

    trained = find_files(Path(load_checkpoint(run).options["data_dir"]))["train"]
    known, rows = np.array([code(read_mesh_shot(path, None, None)) for path in trained]), []
    for path in paths:
        shot = read_mesh_shot(path, None, None)
        few = replace(shot, points=shot.points[::16])
        pairs = zip(predict_scaled(model, few)[:2], predict_scaled(snapshot, few), strict=False)
        spread = sum(float((one - other).norm() / one.norm()) for one, other in pairs)
        distance = np.sort(np.linalg.norm(known - code(shot), axis=1))[:3].mean()
        rows.append({"distance": distance, "snapshots": spread, **residuals(model, shot)})
    return pd.DataFrame(rows)


def compared(cases: pd.DataFrame, signal: str) -> dict[str, float]:
    """Rank correlations, and how far too low the signal is outside once it is right inside."""
    groups = {"all": cases, "inside": cases[~cases.outside], "outside": cases[cases.outside]}
    inside, outside = ((groups[g].error / groups[g][signal]).median() for g in list(groups)[1:])
    ranks = {name: own.error.corr(own[signal], "spearman") for name, own in groups.items()}
    return ranks | {"too low outside": outside / inside}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--signals", action="store_true", help="compare the other signals too")
    given = parser.parse_args()
    if (predictor := restored(given.run)).trust.note:
        parser.error(predictor.trust.note)
    paths = [path for data in given.data for path in find_files(data)["test"]]
    cases = pd.DataFrame([scored(predictor, path) for path in paths])
    ratios = cases.error / cases.estimated_error
    cases = cases.assign(error_over_estimate=ratios, within_factor_2=ratios.between(0.5, 2))
    groups = cases.groupby("outside")
    shares = groups[["within_factor_2", "Cd", "Cl", "Cm", "flagged"]].mean()
    medians = groups[["error", "error_over_estimate", "Cd_half_width"]].median()
    print(pd.concat([groups.size().rename("cases"), medians, shares], axis=1).round(4).to_string())
    names = ["estimated_error"]
    if given.signals:
        cases, names = cases.join(other_signals(given.run, paths)), [*names, *SIGNALS]
    print(pd.DataFrame({name: compared(cases, name) for name in names}).T.round(2).to_string())


if __name__ == "__main__":
    main()
