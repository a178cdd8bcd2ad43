"""Training on from a run's weights, on its own shots and those that the solver has added."""

import io
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from hpc_train.design.optimise.checks import stop_if_asked
from hpc_train.distributed.console import log_to, say
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import read_status
from hpc_train.runs.factory import build_trainer
from hpc_train.runs.options import Options, parse_options
from hpc_train.util.errors import RunError

# What a new run takes over, beside the options that make the model. All else has its default.
_KEPT = ("rename", "losses", "batch_size", "dropout", "seed")


def train_on(run: Path, earlier: Path, stored: Mapping[str, Any], **given: Any) -> None:
    """Or resume, or do nothing if it has finished. `stored` are the first run's options."""
    paths = RunPaths(run)
    if read_status(paths.status).get("state") != "finished":
        options = {name: stored.get(name) for name in (*Options.names("model"), *_KEPT)} | given
        if any(paths.checkpoints.glob("*.pt")):
            del options["max_steps"]
        else:
            options["init_from"] = [str(earlier)]
        say(f"Training on with the new cases, in {run}.")
        with redirect_stdout(io.StringIO()):  # The run's own log has these lines.
            trainer = build_trainer(parse_options(options | {"run_dir": run}))
            trainer.fit()
            trainer.finalize()
        log_to(None)
    stop_if_asked()
    if read_status(paths.status).get("state") != "finished":
        raise RunError(f"The training in {run} has stopped. The same command goes on with it.")
