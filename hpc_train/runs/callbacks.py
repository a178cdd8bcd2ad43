"""From the options to all that watches a run: hooks, monitors, and the choice of weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import torch

from hpc_train.config import plugins
from hpc_train.config.structures import Interval
from hpc_train.distributed.communicator import Communicator
from hpc_train.geometry.coordinates import Frame
from hpc_train.probes.phases import PhaseClock
from hpc_train.problems.steady.monitors import Figures, Inferencer, MassFlux, Probe
from hpc_train.problems.steady.task import FlowTask
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.stored import from_stored
from hpc_train.runs.options import Options
from hpc_train.runs.resume import storable
from hpc_train.training.best_weights import Selection
from hpc_train.training.callbacks.curves import Curves, in_notebook
from hpc_train.training.callbacks.events import EventLog
from hpc_train.training.callbacks.profiler import Profiler
from hpc_train.training.callbacks.tensorboard import TensorBoard, require_tensorboard
from hpc_train.training.checkpoint_files import PlainState, Stateful
from hpc_train.training.evaluation import Watch
from hpc_train.training.hooks import Hook, Monitor, Observation, View
from hpc_train.training.objective import Objective
from hpc_train.training.position import Position
from hpc_train.training.task import Task, for_split
from hpc_train.util.errors import InputError, suggest

_EACH_EPOCH = "1 epochs"
_OWN_NAMES = (
    "event",
    "time",
    "seconds",
    "epoch",
    "epochs",
    "step",
    "stage",
    "learning_rate",
    "loss",
)


class GradientNorm(Monitor):
    def measure(self, view: View) -> Mapping[str, float]:
        return {"gradient_norm": view.position.gradient_norm}


_MONITORS: dict[str, Callable[..., Monitor]] = {
    "gradient_norm": GradientNorm,
    "probe": Probe,
    "mass_flux": MassFlux,
}


@dataclass
class Observers:
    selection: Selection
    watches: list[Watch]
    hooks: list[Hook] = field(default_factory=list)
    state: dict[str, Stateful] = field(default_factory=dict)


def make_observers(
    options: Options,
    objective: Objective,
    paths: RunPaths,
    comm: Communicator,
    clock: PhaseClock,
    facts: Mapping[str, Any],
) -> Observers:
    """Every rank builds them, so that all refuse alike. Nothing is written."""
    task = objective.task
    recorded = [for_split(name, split) for split in task.splits for name in objective.names]
    monitors = _monitors(options, task, recorded)
    selection = _selection(options, objective, [n for _, names in monitors.values() for n in names])
    made = Observers(selection, [])
    for number, (monitor, names) in monitors.items():
        every = (options.monitors or ())[number].get("every") or options.monitor_every
        interval, measure = Interval.parse(every or _EACH_EPOCH), partial(_measure, monitor)
        made.watches.append(
            Watch(f"monitor {number}", "monitors", interval, measure, selection.metric in names)
        )
        _keep_state(made, f"monitor {number}", monitor)

    def watch(kind: str, every: str | None, observe: Callable[[View], Observation]) -> None:
        made.watches.append(Watch(kind, kind, Interval.parse(every or _EACH_EPOCH), observe))

    if options.inferencer or options.inferencer_every:
        frame = from_stored(Frame, facts["frame"], paths.root)
        inferencer = Inferencer(cast(FlowTask, task), options.inferencer, paths.inferencer, frame)
        watch("inferencer", options.inferencer_every, inferencer)
    if options.figures_every:
        watch("figures", options.figures_every, Figures(cast(FlowTask, task), paths.figures))
    log = EventLog(paths.events)
    asked = bool(options.curves_every) or (comm.size == 1 and in_notebook())
    curves = Curves(paths.curves, log, for_split(task.selection_metric, "{split}"), asked=asked)
    interval = Interval.parse(options.curves_every or ("5 s" if asked else "60 s"))
    made.watches.append(Watch("curves", "curves", interval, curves, at_end=False))
    made.state["events"] = log
    on_root: list[Hook] = [log, curves]
    if options.tensorboard:
        require_tensorboard()
        on_root.append(board := TensorBoard(paths.tensorboard, storable(options)))
        if options.histograms_every:
            watch("histograms", options.histograms_every, board.histograms)
    made.hooks += on_root if comm.is_root else []
    if options.horovod_timeline and not comm.has_timeline:
        raise InputError(
            f"horovod_timeline needs ranks under Horovod (this is {comm.name}), and must be set "
            "in a process's first trainer."
        )
    if options.profile:
        timeline = options.horovod_timeline
        made.hooks.append(Profiler(options.profile, paths.profile, clock, comm, timeline=timeline))
    for number, entry in enumerate(options.hooks or ()):
        if not plugins.is_plugin(entry["name"]):
            raise InputError(f"hooks: give '{entry['name']}' as package.module:Name.")
        offered = {"run_dir": paths.root, "rank": comm.rank}
        arguments = {key: value for key, value in entry.items() if key != "name"}
        made.hooks.append(plugins.build(entry["name"], "hooks", Hook, arguments, offered))
        _keep_state(made, f"hook {number}", made.hooks[-1])
    return made


def _keep_state(made: Observers, label: str, part: Any) -> None:
    if hasattr(part, "state_dict"):
        made.state[f"{label} {type(part).__name__}"] = PlainState(part)


def _monitors(
    options: Options, task: Task, taken: list[str]
) -> dict[int, tuple[Monitor, list[str]]]:
    """Each with the names of its values, from a trial of a second instance."""
    monitors = {}
    view = View(task, Position(), 0.0, 0.0, 0.0, 0.0, None, None, None, [], {})
    for number, entry in enumerate(options.monitors or ()):
        with torch.no_grad():
            names = list(_measure(_monitor(entry, task), view).values)
        for name in names:
            if name in (*taken, *_OWN_NAMES) or not name.replace("-", "_").isidentifier():
                raise InputError(
                    f"monitors: {entry['name']} cannot record '{name}': that name is taken, or is "
                    "not letters, digits and underscores. A second probe needs a label."
                )
        taken = taken + names
        monitors[number] = _monitor(entry, task), names
    return monitors


def _monitor(entry: Mapping[str, Any], task: Task) -> Monitor:
    name = entry["name"]
    arguments = {key: value for key, value in entry.items() if key not in ("name", "every")}
    if plugins.is_plugin(name):
        offered = {"task": task._for_watchers()}
        return plugins.build(name, "monitors", Monitor, arguments, offered)  # type: ignore[type-abstract]
    if name not in _MONITORS:
        raise InputError(
            f"monitors: unknown '{name}'; they are {', '.join(_MONITORS)}, or your own as "
            f"package.module:Name.{suggest(name, _MONITORS)}"
        )
    if name != "gradient_norm" and not isinstance(task, FlowTask):
        raise InputError(f"monitors: {name} is for the flow task.")
    return plugins.call(_MONITORS[name], f"monitors: {name}", arguments, {"task": task})


def _measure(monitor: Monitor, view: View) -> Observation:
    return Observation({name: float(value) for name, value in monitor.measure(view).items()})


def _selection(options: Options, objective: Objective, monitored: list[str]) -> Selection:
    task = objective.task
    split = "validation" if "validation" in task.splits else "train"
    known = {name: name for name in monitored}
    for own in {"train", split}:
        names = objective.training_names if own == "train" else objective.names
        known |= {for_split(name, own): for_split(name, own) for name in names}
        if own == split:  # Also without the split, and a loss term by its bare name.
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
