"""Notes and files for the users of the published AMR-Net scripts."""

from pathlib import Path

from hpc_train.config import plugins
from hpc_train.distributed.console import say
from hpc_train.problems.base import Problem
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runs.options import Options
from hpc_train.training.hooks import Hook, View
from hpc_train.util.atomic import write_atomic
from hpc_train.util.errors import RunError


def preset_note(given: Options, resolved: Options, problem: Problem[Options]) -> str | None:
    """What the default preset changes for a published command that does not name a preset."""
    named = given.given()
    has_presets = "preset" in problem.option_group.model_fields
    if "preset" in named or not has_presets or plugins.is_plugin(resolved.model_name):
        return None
    changes = ["the network is smaller"]
    if resolved.optimizer == "muon" and "optimizer" not in named:
        changes.append(f"lr {resolved.lr:g} goes to Muon and not to Adam")
    if resolved.loss_type == "rel_l2_loss" and "loss_type" not in named:
        changes.append("the loss variables have rel_l2_loss in their names and not mae_loss")
    return (
        f"Note: this AMR-Net command gets the fast preset, in which {'; '.join(changes)}. "
        '--preset paper (in Python, preset="paper") restores the published network and defaults, '
        "for a run in a new working folder."
    )


def ignored_weights_warning(given: Options) -> str | None:
    """The published parser always passes `./` and epoch 0. Any other value was asked for."""
    asked = []
    if given.state_file_dir not in (None, Path.cwd()):
        asked.append(f"state_file_dir {given.state_file_dir}")
    if given.load_nth_state_file:
        asked.append(f"load_nth_state_file {given.load_nth_state_file}")
    if not asked:
        return None
    return (
        f"Warning: training ignores {' and '.join(asked)}. To score those weights, add "
        "--inference_mode. To start a new run from them, use --init_from."
    )


class ChainLog(Hook):
    """Writes the files `log_rst*.txt` that chained scripts count to find their next `run_number`.

    A segment gets one in the working folder only once it has finished, so the job after a kill or
    a stop repeats the unfinished segment. It runs on rank 0, if `run_number` is given.
    """

    def __init__(self, paths: RunPaths) -> None:
        self._paths = paths
        self._working_folder = Path.cwd()

    def on_end(self, view: View) -> None:
        if view.finished:
            self.write_up_to(view.position.segment)

    def write_up_to(self, last_finished: int) -> None:
        """Write the logs that the working folder lacks. A file that is there is left alone."""
        for segment in self._paths.results():
            full_log = self._paths.log(segment)
            path = self._working_folder / full_log.name
            if segment > last_finished or path.exists():
                continue
            try:
                write_atomic(path, f"Segment {segment} is over. Its log is {full_log}\n")
            except RunError as error:
                say(f"Warning: {error} A script that counts these logs will repeat this segment.")
                return
