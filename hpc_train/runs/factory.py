"""From options to a trainer."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hpc_train.config.search_path import runs_around
from hpc_train.distributed.placement import claim_device
from hpc_train.distributed.world import connect
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runs import trust
from hpc_train.runs.defaults import run_dir_of
from hpc_train.runs.infer import InferenceRequest, InferenceRun
from hpc_train.runs.options import Options, parse_options
from hpc_train.runs.train import build_parts
from hpc_train.training.hooks import Hook
from hpc_train.training.run_folder import RunFolder
from hpc_train.training.trainer import _BaseTrainer
from hpc_train.util.errors import InputError


def get_trainer(model_name: str | None = None) -> Callable[..., _BaseTrainer]:
    """A function that takes the training options by name and builds a trainer for that model.

    Without a name, the model is that of the `model_name` option or the resumed run, or AMR_Net.

    Building it joins the ranks, then reads and checks the data. Bad input raises `InputError`.
    """
    named = {"model_name": model_name} if model_name else {}
    parse_options({"model_name": model_name})  # Refuses an unknown name at once.

    def build(**values: Any) -> _BaseTrainer:
        return build_trainer(parse_options(values | named))

    return build


def build_trainer(
    options: Options,
    request: InferenceRequest | None = None,
    hooks: Sequence[Hook] = (),
    *,
    published_spelling: bool = False,
) -> _BaseTrainer:
    """`published_spelling` says that the command line has `-data_dir` or the like."""
    comm = connect(timeline=options.horovod_timeline)
    with comm.checking():
        if options.ranks not in (None, comm.size):
            raise InputError(
                f"ranks is {options.ranks}, but {comm.size} were started. Leave it out under a "
                "launcher and in Python, where the launcher sets the count."
            )
    device = claim_device(options.device, comm)
    paths = RunPaths(run_dir_of(options, comm.size))
    if options.inference_mode:
        request = request or InferenceRequest()
        source = RunPaths.containing(options.state_file_dir or paths.root)
        trust.guard(source.root, options)
        out = request.out_dir or (paths if options.run_dir else source).inference
        inference = InferenceRun(options, source, out, comm, device, request)
        inference.prepare()
        return _BaseTrainer(comm, None, inference, trains=False)
    # Only the published AMR-Net scripts give these options to a training command.
    marks = (options.run_number, options.state_file_dir, options.load_nth_state_file)
    published_style = published_spelling or any(mark is not None for mark in marks)
    for run in (paths.root, *map(Path, options.init_from or ())):
        trust.guard(run, options)
    is_new = not comm.on_root(lambda: runs_around(paths.root))
    parts = build_parts(options, RunFolder(paths, comm), device, hooks, published_style)
    # The published run.py always passes epoch 0, which must not replace the best weights.
    # A new run is trusted, since all the code that its checkpoints will name was given here.
    changes = {"load_nth_state_file": None, "trust_code": options.trust_code or is_new}
    options = options.model_copy(update=changes)
    inference = InferenceRun(options, paths, paths.inference, comm, device, InferenceRequest())
    return _BaseTrainer(comm, parts, inference, trains=True)
