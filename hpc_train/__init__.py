"""Train flow surrogates on a cluster. The names in `__all__` are the whole public interface."""

from hpc_train.config import search_path

search_path.protect_program()  # Before any other import.

# ruff: noqa: E402
import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from hpc_train.util.errors import InputError, RunError
from hpc_train.util.version import __version__

if TYPE_CHECKING:
    from hpc_train import plots as plots
    from hpc_train.probes.memory import MeasureMemory as MeasureMemory
    from hpc_train.probes.phases import Timer as Timer
    from hpc_train.runfiles.history import load_results as load_results
    from hpc_train.runfiles.predictions import load_predictions as load_predictions
    from hpc_train.runs.factory import get_trainer as get_trainer
    from hpc_train.serving.surrogate import load_surrogate as load_surrogate
    from hpc_train.training.hooks import Hook as Hook
    from hpc_train.training.hooks import Monitor as Monitor
    from hpc_train.training.loss_terms import hinged_loss as hinged_loss
    from hpc_train.training.loss_terms import monotonicity_loss as monotonicity_loss
    from hpc_train.training.task import Scores as Scores
    from hpc_train.training.task import Task as Task

# HDF5's locks fail on Lustre and NFS, and no file here is changed in place. The library reads this
# once, when it is loaded.
os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")

# Imported on first use: `--help` and reading results must not wait for torch.
_HOMES = {
    "Hook": "training.hooks",
    "Monitor": "training.hooks",
    "Scores": "training.task",
    "Task": "training.task",
    "hinged_loss": "training.loss_terms",
    "monotonicity_loss": "training.loss_terms",
    "MeasureMemory": "probes.memory",
    "Timer": "probes.phases",
    "get_trainer": "runs.factory",
    "load_predictions": "runfiles.predictions",
    "load_results": "runfiles.history",
    "load_surrogate": "serving.surrogate",
}
__all__ = ["InputError", "RunError", "__version__", "plots", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module(f"{__name__}.plots")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
