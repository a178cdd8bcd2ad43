"""From the options to a run's hooks and monitors, and to the metric that picks its weights."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from hpc_train.config import plugins
from hpc_train.config.values import Interval
from hpc_train.problems.setup import Setup
from hpc_train.runs.options import Options
from hpc_train.runs.resume import BUDGETS, FREE, storable
from hpc_train.training.callbacks.curves import Curves, in_notebook
from hpc_train.training.callbacks.events import EventLog
from hpc_train.training.callbacks.profiler import Profiler
from hpc_train.training.evaluation import Watch
from hpc_train.training.hooks import Hook, Monitor, Observation, View
from hpc_train.training.objective import Objective
from hpc_train.training.options import BudgetOptions, MonitoringOptions
from hpc_train.training.position import Position
from hpc_train.training.run_folder import RunFolder
from hpc_train.training.state import PlainState, Stateful
from hpc_train.training.stop_rules import Selection
from hpc_train.training.task import for_split
from hpc_train.training.tracker import WAIT_WHEN_FINISHED
from hpc_train.training.tracking.mlflow import MLflow
from hpc_train.training.tracking.tensorboard import TensorBoard
from hpc_train.util.errors import InputError, suggest

_EACH_EPOCH = "1 epochs"
# The event log has these columns already.
_RESERVED = ("event", "time", "seconds", "epoch", "epochs", "step", "stage", "learning_rate")


class GradientNorm(Monitor):
    def measure(self, view: View) -> Mapping[str, float]:
        return {"gradient_norm": view.position.gradient_norm}


class Callbacks:
    """Every rank builds them, so that all refuse bad options alike. Nothing is written."""

    def __init__(
        self, options: Options, setup: Setup, objective: Objective, folder: RunFolder
    ) -> None:
        paths, comm, clock = folder.paths, folder.comm, objective.clock
        self.watches: list[Watch] = []
        self.hooks: list[Hook] = []
        self.stateful: dict[str, Stateful] = {}
        monitors = _monitors(options, setup, objective)
        monitored = [name for _, _, names in monitors for name in names]
        self.selection = _selection(options, objective, monitored)
        for number, (monitor, every, names) in enumerate(monitors):
            label, measure = f"monitor {number}", partial(_measure, monitor)
            selects = self.selection.metric in names
            self.watches.append(Watch(label, "monitors", every, measure, selects))
            self._keep_state(label, monitor)
        for observer in setup.observers(paths):
            self._add_watch(*observer)
        self._add_logs(options, setup.task.selection_metric, folder)
        if (timeline := options.horovod_timeline) and not comm.has_timeline:
            raise InputError(
                f"horovod_timeline needs ranks under Horovod (this is {comm.name}), and must be "
                "set in a process's first trainer."
            )
        if options.profile:
            self.hooks.append(Profiler(*options.profile, paths.profile, clock, comm, timeline))
        for number, entry in enumerate(options.hooks or ()):
            if not plugins.is_plugin(entry["name"]):
                raise InputError(f"hooks: give '{entry['name']}' as package.module:Name.")
            offered = {"run_dir": paths.root, "rank": comm.rank}
            arguments = {key: value for key, value in entry.items() if key != "name"}
            self.hooks.append(plugins.build(entry["name"], "hooks", Hook, arguments, offered))
            self._keep_state(f"hook {number}", self.hooks[-1])

    def _add_logs(self, options: Options, metric: str, folder: RunFolder) -> None:
        """The event log, the curves and the trackers. Only rank 0 writes them."""
        self.stateful["events"] = log = EventLog(folder.paths.events)
        asked = bool(options.curves_every) or (folder.comm.size == 1 and in_notebook())
        curves = Curves(folder.paths.curves, log, for_split(metric, "{split}"), asked=asked)
        interval = Interval.parse(options.curves_every or ("5 s" if asked else "60 s"))
        self.watches.append(Watch("curves", "curves", interval, curves, at_end=False))
        hooks: list[Hook] = [log, curves]
        if options.tensorboard:
            hooks.append(board := TensorBoard(folder.paths.tensorboard, storable(options)))
            if options.histograms_every:
                self._add_watch("histograms", options.histograms_every, board.histograms)
        if options.mlflow:
            hooks.append(_mlflow(folder))
        if folder.comm.is_root:
            self.hooks += hooks

    def _add_watch(self, kind: str, every: str | None, run: Callable[[View], Observation]) -> None:
        self.watches.append(Watch(kind, kind, Interval.parse(every or _EACH_EPOCH), run))

    def _keep_state(self, label: str, part: Any) -> None:
        if hasattr(part, "state_dict"):
            self.stateful[f"{label} {type(part).__name__}"] = PlainState(part)


def _mlflow(folder: RunFolder) -> MLflow:
    return MLflow(folder.paths.root, Options.model_fields.keys() - FREE - BUDGETS)


def send_finished_run(options: MonitoringOptions, folder: RunFolder) -> None:
    """Give MLflow what it lacks of a run that has nothing left to train."""
    if options.mlflow and folder.comm.is_root:
        tracker = _mlflow(folder)
        tracker.start()
        tracker.finish(WAIT_WHEN_FINISHED)


def _monitors(
    options: MonitoringOptions, setup: Setup, objective: Objective
) -> list[tuple[Monitor, Interval, list[str]]]:
    """Each monitor, its interval and its values' names. A spare instance is run to learn those."""
    monitors = []
    taken = [*_RESERVED, "loss"]
    taken += [for_split(name, split) for split in setup.task.splits for name in objective.names]
    view = View(setup.task, Position(), 0.0, 0.0, 0.0, 0.0, None, None, None, [], {})
    for entry in options.monitors or ():
        with torch.no_grad():
            names = list(_measure(_monitor(entry, setup), view).values)
        for name in names:
            if name in taken or not name.replace("-", "_").isidentifier():
                raise InputError(
                    f"monitors: {entry['name']} cannot record '{name}': that name is taken, or is "
                    "not letters, digits and underscores. A second probe needs a label."
                )
        taken += names
        interval = Interval.parse(entry.get("every") or options.monitor_every or _EACH_EPOCH)
        monitors.append((_monitor(entry, setup), interval, names))
    return monitors


def _monitor(entry: Mapping[str, Any], setup: Setup) -> Monitor:
    name = entry["name"]
    arguments = {key: value for key, value in entry.items() if key not in ("name", "every")}
    if plugins.is_plugin(name):
        offered = {"task": setup.task._for_watchers()}
        return plugins.build(name, "monitors", Monitor, arguments, offered)  # type: ignore[type-abstract]
    known: dict[str, Callable[..., Monitor]] = {"gradient_norm": GradientNorm, **setup.monitors()}
    if name not in known:
        raise InputError(
            f"monitors: unknown '{name}'; for this task they are {', '.join(known)}, or your own "
            f"as package.module:Name.{suggest(name, known)}"
        )
    return plugins.call(known[name], f"monitors: {name}", arguments, {"task": setup.task})


def _measure(monitor: Monitor, view: View) -> Observation:
    return Observation({name: float(value) for name, value in monitor.measure(view).items()})


def _selection(options: BudgetOptions, objective: Objective, monitored: list[str]) -> Selection:
    task = objective.task
    split = "validation" if "validation" in task.splits else "train"
    known = {name: name for name in monitored}
    for own in {"train", split}:
        names = objective.training_names if own == "train" else objective.names
        known |= {for_split(name, own): for_split(name, own) for name in names}
        if own == split:  # A name may leave out the split, and a loss term its `loss_`.
            known |= {name.replace("_{split}", ""): for_split(name, split) for name in names}
            known |= {n: f"loss_{split}_{n}" for n in objective.weights if n not in known}
    name = options.early_stop_metric or task.selection_metric
    if name not in known:
        short = [key for key in known if "_train" not in key and "_validation" not in key]
        raise InputError(
            f"early_stop_metric: '{name}' is not recorded for validation or training; these are: "
            f"{', '.join(short)}.{suggest(name, known)}"
        )
    own_mode = task.selection_mode if known[name] == known.get(task.selection_metric) else "min"
    return Selection(
        known[name],
        sign=1 if (options.early_stop_mode or own_mode) == "min" else -1,
        ranks_weights=split == "validation" or bool(options.early_stop_metric or options.patience),
        patience=options.patience,
        min_delta=options.min_delta or 0.0,
    )
