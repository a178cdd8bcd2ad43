"""`infer` on an ensemble's folder: each member predicts, and rank 0 combines their files."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from hpc_train.distributed import console
from hpc_train.distributed.world import connect
from hpc_train.runfiles.ensemble import Ensemble
from hpc_train.runfiles.headline import REL_L2, of_quantities
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.paths import SPLITS, InferencePaths, RunPaths
from hpc_train.runs.factory import build_trainer
from hpc_train.runs.infer import InferenceRequest
from hpc_train.runs.options import Options
from hpc_train.studies.ensemble import combine
from hpc_train.studies.study import Study
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError


def infer_ensemble(root: Path, options: Options, request: InferenceRequest) -> None:
    comm = connect()
    with comm.checking():
        study = Study.read(root)
        ensemble = study.ensemble()
        if request.all_levels or options.load_nth_state_file is not None:
            raise InputError(
                "An ensemble is calibrated for the finest level of its members' best weights. "
                "For other levels or epochs, name a member."
            )
        folders = ensemble.folders(root)
    out = request.out_dir or RunPaths(root).inference
    # The study's own path, in case its data have moved since a member finished.
    data = options.given().get("data_dir") or study.options.get("data_dir")
    options = options.model_copy(update={"data_dir": Path(data)} if data else {})
    # The members' files go into the output folder, which all ranks can reach.
    comm.on_root(lambda: make_folder(out))
    scratch = Path(comm.on_root(lambda: tempfile.mkdtemp(prefix=".members-", dir=out)))
    try:
        for folder in folders:
            own = options.model_copy(update={"state_file_dir": folder})
            scores = build_trainer(own, replace(request, out_dir=scratch / folder.name)).infer()
        console.log_to(None)
        splits = [split for split in SPLITS if f"samples_{split}" in scores]
        comm.on_root(lambda: _combine(ensemble, scratch, out, splits))
    finally:
        if comm.is_root:
            shutil.rmtree(scratch, ignore_errors=True)


def _combine(ensemble: Ensemble, scratch: Path, out: Path, splits: list[str]) -> None:
    sources = [InferencePaths.found_in(scratch / name)[-1] for name in ensemble.members]
    scores, _ = combine(ensemble, sources, out, splits)
    console.log_to(InferencePaths(out, 0).log)
    for split in splits:
        name = HEADLINE if f"{HEADLINE}_{split}" in scores else REL_L2
        if f"{name}_{split}" in scores:  # Without truth, there is no error.
            console.say(
                f"Ensemble, {split}: {name} {scores[f'{name}_{split}']:.2%}"
                f"{of_quantities(scores, split, '.2%')}; its 90% interval covers "
                f"{scores[f'coverage_{split}']:.1%} of the cells."
            )
    console.say(f"The ensemble's predictions are in {out}.")
