"""A flow task as built for one run: its log lines, its monitors, and its inference."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hpc_train.config import plugins
from hpc_train.datasets.layout import grid_text
from hpc_train.datasets.statistics import Statistics
from hpc_train.distributed.console import say
from hpc_train.geometry.coordinates import Frame
from hpc_train.problems.setup import InferencePass, Observer, Setup, fingerprint
from hpc_train.problems.steady import init_from
from hpc_train.problems.steady.monitors import Figures, Inferencer, MassFlux, Probe
from hpc_train.problems.steady.options import SteadyOptions
from hpc_train.problems.steady.scoring import Scorer
from hpc_train.problems.steady.task import FlowTask
from hpc_train.runfiles.headline import REL_L2, REL_L2_CAVEAT, explanations, rel_l2_misleads
from hpc_train.runfiles.names import HEADLINE, HEADLINE_BASELINE
from hpc_train.runfiles.paths import RunPaths
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.training.hooks import Monitor
from hpc_train.util.quantities import quantities


@dataclass(kw_only=True)
class SteadySetup(Setup):
    task: FlowTask
    flow_options: SteadyOptions
    statistics: Statistics
    frame: Frame

    def __post_init__(self) -> None:
        self._own_scaling = init_from.scaling(self.task.model)  # Before any weights are loaded.

    def describe_model(self) -> str:
        name = self.flow_options.model_name
        return name if plugins.is_plugin(name) else f"{name} ({self.flow_options.preset})"

    def describe_augmentation(self) -> Iterator[str]:
        yield f"mirror {self.flow_options.mirror}"

    def describe_scores(self) -> Iterator[str]:
        targets, metric = self.task.model.layout.targets, self.task.selection_metric
        if rel_l2_misleads(targets) and metric == REL_L2:
            yield f"Warning: under score_revision 1, this run is judged by rel_l2. {REL_L2_CAVEAT}"
        elif rel_l2_misleads(targets):
            parts = (
                f"{own.name} ({', '.join(targets[n] for n in own.columns)}) over its RMS length"
                if own.is_vector
                else f"{own.name} over its standard deviation"
                for own in quantities(targets)
            )
            yield f"Score: {metric} is the mean of these RMS errors: {'; '.join(parts)}."
        yield from explanations(self.task.metrics.measures)

    def unused_options(self) -> Iterator[tuple[str, str]]:
        network = self.flow_options.model_name
        for name in ("dropout", "padding_mode"):
            if plugins.is_plugin(network) and not plugins.takes(network, "model_name", name):
                yield name, "your class does not take it"

    def monitors(self) -> Mapping[str, Callable[..., Monitor]]:
        return {"probe": Probe, "mass_flux": MassFlux}

    def observers(self, paths: RunPaths) -> Iterator[Observer]:
        options = self.flow_options
        if options.inferencer or options.inferencer_every:
            inferencer = Inferencer(self.task, options.inferencer, paths.inferencer, self.frame)
            yield "inferencer", options.inferencer_every, inferencer
        if options.figures_every:
            yield "figures", options.figures_every, Figures(self.task, paths.figures)

    def inherit(self, source: Checkpoint) -> tuple[Mapping[str, Any], set[str]]:
        return init_from.inherit(source, self.task.model, self.flow_options)

    def inheritance_warnings(self) -> Iterator[str]:
        return init_from.scaling_warnings(self._own_scaling, self.task.model, self.statistics)

    def sample_names(self, split: str) -> Sequence[str]:
        return [shot.name for shot in self.task.splits[split].shots]

    def split_fingerprint(self, split: str) -> str:
        names = self.sample_names(split)
        return fingerprint({name: self.digests[f"{split}/{name}"] for name in names})

    def infer(self, split: str, given: InferencePass) -> dict[str, float]:
        scorer = Scorer(
            given.objective,
            given.loader,
            self.statistics,
            self.frame,
            given.comm,
            given.clock,
            all_levels=given.all_levels,
        )
        names = list(self.sample_names(split))
        scores = scorer.score(split, names, given.predictions, given.attributes)
        say(_describe_errors(scores, split, self.task.model.layout.targets, len(names)))
        return scores


def describe_data(
    task: FlowTask, options: SteadyOptions, in_memory: bool, labelled: int = 0
) -> str:
    layout = task.model.layout
    parts = [
        ", ".join(f"{len(data.shots)} {split}" for split, data in task.splits.items()),
        *([f"labelled: {labelled}"] if labelled else []),
        f"{', '.join(layout.inputs)} -> {', '.join(layout.targets)} on "
        f"{grid_text(layout.grid)} cells",
        f"levels: {layout.levels}",
        "in memory" if in_memory else "streamed from disk",
    ]
    return f"Data: {options.data_dir}: {'; '.join(parts)}."


def _describe_errors(
    scores: Mapping[str, float], split: str, targets: tuple[str, ...], count: int
) -> str:
    def error(part: str = "") -> str:
        own, usual = (scores[f"{stem}_{split}{part}"] for stem in (HEADLINE, HEADLINE_BASELINE))
        samples = "" if part else f" over {count} samples"
        return (
            "constant" if math.isnan(own) else f"{own:.2%}{samples} (the mean field: {usual:.2%})"
        )

    names = [quantity.name for quantity in quantities(targets)]
    parts = [f"{name} {error(f'_{name}')}" for name in names] if len(names) > 1 else []
    return "; ".join([f"{split}: {HEADLINE} {error()}", *parts])
