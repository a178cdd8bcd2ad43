"""Result files with known contents, from the package's own writers."""

from pathlib import Path

import numpy as np

from hpc_train.config.jobfile import write_yaml
from hpc_train.geometry.coordinates import unlocated
from hpc_train.runfiles.history import write_rows
from hpc_train.runfiles.paths import InferencePaths, RunPaths
from hpc_train.runfiles.prediction_writer import Schema, prediction_file
from hpc_train.runfiles.status import write_status
from hpc_train.studies.member import members
from hpc_train.studies.study import Study
from hpc_train.studies.training import train_member


def write_run(root, ranks=1, epochs=8, row=lambda rank, epoch: {}, pace=10.0, **options):
    """A healthy run, but for what `row` returns."""
    paths = RunPaths(Path(root))
    paths.root.mkdir(parents=True)
    for rank in range(ranks):
        rows = {epoch: _healthy(epoch) | row(rank, epoch) for epoch in range(epochs)}
        head = {"rank": rank, "size": ranks, "segment": 0, "host": f"node{rank // 4}"}
        head |= {"epoch_start": 0, "epoch_end": epochs - 1, "seconds": 2.0 * epochs}
        head |= {"memory_reserved": 2.0, "memory_alloc": 1.5}
        write_rows(paths.result(rank, 0), list(rows.get(0, ())), rows, head)
    write_yaml(paths.config, options)
    details = {"epochs_done": epochs, "ranks": ranks, "samples_per_second": pace}
    write_status(paths.status, "finished", "reached n_epochs", **details)
    return paths


def _healthy(epoch):
    row = {"stage": int(epoch >= 5), "seconds_allreduce": 0.1, "seconds_checkpoint": 0.05}
    for n, split in enumerate(("train", "validation", "test")):
        row |= {f"rel_l2_{split}": (1 + n / 10) / (epoch + 5), f"seconds_data_wait_{split}": 0.02}
        for level in range(3):
            row[f"log_loss_{split}_mae_loss_Lv{level}"] = (level + n + 1) / (epoch + 1)
            row[f"seconds_{split}_Lv{level}"] = 0.2
    return row


def write_predictions(root, truth, error, distance=None, shots=("c", "a", "b"), ranks=2):
    """The errors grow along `shots`. Ranks beyond their number get no samples."""
    paths, grid = InferencePaths(Path(root) / "inference", 0), error.shape
    paths.folder.mkdir(parents=True)
    schema = Schema(unlocated((1.0,) * len(grid)), scores=["rel_l2"])
    schema.add_fields(truth, ("", "_hat"), grid)
    given = {} if distance is None else {"SDF": distance}
    schema.add_fields(given, [""], grid)
    for rank in range(ranks):
        own, head = list(enumerate(shots, 1))[rank::ranks], {"rank": rank, "size": ranks}
        with prediction_file(paths.predictions("test", rank), len(own), schema, head) as file:
            for n, shot in own:
                arrays = truth | given | {f"{k}_hat": v + n * error for k, v in truth.items()}
                arrays["rel_l2"] = np.array(n / 100)
                file.append([shot], {name: values[None] for name, values in arrays.items()})
    row = {"rel_l2_test": 0.02, "rel_l2_mean_field_test": 0.5, "seconds_test_Lv1": 0.5}
    write_rows(paths.summary, list(row), {0: row}, {"size": ranks})
    return paths


def rows_of(page, name):
    table = next(t for section in page.sections for t in section.tables if t.name == name)
    return {row[0]: dict(zip(table.header, row, strict=True)) for row in table.rows}


def shown(tab, name):
    """A table in the browser."""
    header, *rows = (row.split("\t") for row in tab.locator(f"#{name} tr").all_inner_texts())
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def share(text):
    return float(text.removesuffix("%")) / 100


def study_of(root, kind, data, **options):
    """A study of two members, which train in this process."""
    options = {"data_dir": str(data), "score_revision": 2, "network_revision": 3} | options
    study = Study(Path(root).absolute(), kind, 2, options)
    study.root.mkdir()
    study.write()
    for member in members(study):
        member.paths.root.mkdir()
        train_member(member)
    return study
