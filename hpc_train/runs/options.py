"""All options of a run: the groups of its parts, joined. The command line is drawn from this."""

from hpc_train.config.groups import OptionGroup, option
from hpc_train.config.values import Folder, Index
from hpc_train.problems.custom.options import CustomOptions
from hpc_train.problems.mesh.options import MeshOptions
from hpc_train.problems.options import ProblemOptions
from hpc_train.problems.steady.options import SteadyOptions
from hpc_train.problems.unsteady.options import UnsteadyOptions
from hpc_train.training.options import (
    BudgetOptions,
    CheckpointOptions,
    DeviceOptions,
    MonitoringOptions,
    OptimizerOptions,
)


class RunOptions(OptionGroup):
    title = "Run folder and inference mode"

    run_dir: Folder | None = option(
        None, "The run folder.", "free", common=True, is_path=True, default_text="runs/MODEL_NAME"
    )
    run_number: Index | None = option(
        None, "The number of this segment. n_epochs is then the epochs to add in it.", "start"
    )
    inference_mode: bool = option(False, "Score a trained run instead of training.", "start")
    state_file_dir: Folder | None = option(
        None, "The run to load in inference mode.", "start", is_path=True
    )
    load_nth_state_file: Index | None = option(
        None, "Load the weights saved after this epoch.", "start", default_text="the best"
    )
    trust_code: bool = option(False, "Run Python code that a run folder names or holds.", "start")


class Options(
    BudgetOptions,
    OptimizerOptions,
    SteadyOptions,
    MeshOptions,
    UnsteadyOptions,
    CustomOptions,
    MonitoringOptions,
    CheckpointOptions,
    DeviceOptions,
    RunOptions,
):
    """All options. Each part of the program is handed them as one of these groups."""


parse_options = Options.parse
# The options of all kinds of problem. A run refuses those that its own kind does not take.
PROBLEM_OPTIONS = [
    name
    for group in Options.__bases__
    if issubclass(group, ProblemOptions)
    for name in group.model_fields
]
