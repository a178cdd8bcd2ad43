"""The `Setup` of steady flow, through which a run describes, monitors and scores its task."""

import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from hpc_train.config import plugins
from hpc_train.datasets.layout import Layout
from hpc_train.distributed.console import say
from hpc_train.geometry.coordinates import Frame
from hpc_train.models.adaptive.network import AdaptiveAMRNet
from hpc_train.problems.setup import InferencePass, Observer, Setup, fingerprint
from hpc_train.problems.steady.monitors import Figures, Inferencer, MassFlux, Probe
from hpc_train.problems.steady.scoring import score_flows
from hpc_train.problems.steady.symmetries import Symmetry
from hpc_train.problems.steady.task import FlowTask
from hpc_train.problems.steady.training_range import TrainingRange
from hpc_train.problems.steady.trust.calibration import calibration_cases
from hpc_train.problems.trust.traits import SolvedCase
from hpc_train.runfiles.headline import REL_L2, REL_L2_CAVEAT, explanations, rel_l2_misleads
from hpc_train.runfiles.names import HEADLINE, HEADLINE_BASELINE
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.stored import to_stored
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.training.hooks import Monitor
from hpc_train.util.errors import InputError
from hpc_train.util.netcdf import Attribute

# An inherited scaling is far off if its offset differs by 3 units, or its unit by a factor of 5.
_FAR_SHIFT, _FAR_FACTOR = 3, 5


@dataclass(kw_only=True)
class SteadySetup(Setup):
    task: FlowTask
    frame: Frame
    # As `split/name`: the training shots, and the validation shots that the weights never saw.
    calibration_shots: Collection[str]

    def __post_init__(self) -> None:
        self._own_scaling = self.task.model.scaling()  # Before any weights are loaded.

    def attributes(self) -> dict[str, Attribute]:
        layout = self.task.model.layout
        if not layout.numbers:  # The quantities then follow from the targets' names.
            return {}
        return {"quantities": json.dumps([to_stored(own) for own in layout.quantities])}

    def describe_model(self) -> str:
        name = self.task.options.model_name
        has_presets = name != "Spectral" and not plugins.is_plugin(name)
        parts: list[str] = [self.task.options.preset]
        network = self.task.model.network
        if isinstance(network, AdaptiveAMRNet):
            parts.append(f"refines {', '.join(f'{100 * own:.3g}%' for own in network.shares)}")
            parts += ["with a first guess"] if network.first_guess else []
        return f"{name} ({'; '.join(parts)})" if has_presets else name

    def describe_augmentation(self) -> Iterator[str]:
        yield f"mirror {self.task.options.mirror}"
        if symmetries := Symmetry.named(self.task.options.symmetries):
            yield f"symmetries {','.join(map(str, symmetries))}"

    def describe_scores(self) -> Iterator[str]:
        layout, metric = self.task.model.layout, self.task.selection_metric
        targets = layout.targets
        if rel_l2_misleads(targets) and metric == REL_L2:
            yield f"Warning: under score_revision 1, this run is judged by rel_l2. {REL_L2_CAVEAT}"
        elif rel_l2_misleads(targets) or layout.numbers:
            parts = (
                f"{own.name} ({', '.join(targets[n] for n in own.columns)}) over its RMS length"
                if own.is_vector
                else f"{own.name} over its standard deviation"
                + ("" if own.is_field else " among the training shots")
                for own in layout.quantities
            )
            yield f"Score: {metric} is the mean of these RMS errors: {'; '.join(parts)}."
        yield from explanations(self.task.metrics.measures)

    def unused_options(self) -> Iterator[tuple[str, str]]:
        if not isinstance(self.task.model.network, AdaptiveAMRNet):
            for name in ("first_guess", "refine_share"):
                yield name, "only the fast AMR_Net refines, from 32 cells a side and 4,096 in all"
        network = self.task.options.model_name
        periodic = ["periodic in the network"] if self.task.model.layout.periodic else []
        for subject in ("dropout", "padding_mode", *periodic):
            name = subject.split()[0]
            if plugins.is_plugin(network) and not plugins.takes(network, "model_name", name):
                yield subject, "your class does not take it"

    def monitors(self) -> Mapping[str, Callable[..., Monitor]]:
        return {"probe": Probe, "mass_flux": MassFlux}

    def observers(self, paths: RunPaths) -> Iterator[Observer]:
        options = self.task.options
        if options.inferencer or options.inferencer_every:
            inferencer = Inferencer(self.task, options.inferencer, paths.inferencer, self.frame)
            yield "inferencer", options.inferencer_every, inferencer
        if options.figures_every:
            yield "figures", options.figures_every, Figures(self.task, paths.figures)

    def inherit(self, source: Checkpoint) -> tuple[Mapping[str, Any], set[str]]:
        """The scaling is among the weights, but is not loaded for other fields or preprocessing."""
        model, options = self.task.model, self.task.options
        revision = source.options["network_revision"]
        is_fast_network = options.preset == "fast" and not plugins.is_plugin(options.model_name)
        if is_fast_network and revision != options.network_revision:
            # Weights of the same shape have another meaning there.
            raise InputError(f"init_from: {source.path} needs --network_revision {revision}.")
        theirs = tuple(source.options.get("inflow") or ["none"])
        if theirs != (options.inflow or ("none",)):
            say(
                f"Warning: {source.path} was trained with --inflow {','.join(theirs)}, and this "
                "run is not. Its weights mean other flows here, so the run may learn badly."
            )
        layout = source.read("layout", Layout) if "layout" in source.entries else None
        prefixes: tuple[str, ...] = ()
        if layout is None or layout.inputs != model.layout.inputs:
            prefixes += ("input_",)
        if layout is None or layout.targets != model.layout.targets:
            prefixes += ("target_", "output_")
        if any(source.options[n] != getattr(options, n) for n in ("preprocess_type", "scale")):
            prefixes += ("input_", "target_")
        weights = model.rebased(source.weights, layout) if layout else source.weights
        weights = dict(weights)
        for key, own in model.state_dict().items():
            if key.endswith("generator.position") and key in weights:
                weights[key] = _fitted_position(weights[key], own)
        return weights, {key for key in weights if key.startswith(prefixes)}

    def inheritance_warnings(self) -> Iterator[str]:
        """Warn of each field whose inherited scaling is far from the one that suits these data."""
        for name, (offset, unit) in self.task.model.scaling().items():
            own_offset, own_unit = self._own_scaling[name]
            low, high = (self.task.statistics.fields[name][end] for end in ("low", "high"))
            is_shifted = abs(own_offset - offset) > _FAR_SHIFT * unit
            is_rescaled = high > low and not unit / _FAR_FACTOR <= own_unit <= unit * _FAR_FACTOR
            if is_shifted or is_rescaled:
                yield (
                    f"Warning: {name} is {low:.6g} to {high:.6g} here, far from the scaling that "
                    f"init_from brings along: an offset of {offset:.6g} and a unit of {unit:.3g}, "
                    f"where these data would have {own_offset:.6g} and {own_unit:.3g}. The run may "
                    "learn badly. Convert the data to the earlier run's units, or load blocks "
                    "without the scaling, as in --init_from RUN:BLOCK."
                )

    def sample_names(self, split: str) -> Sequence[str]:
        return [shot.name for shot in self.task.splits[split].shots]

    def split_fingerprint(self, split: str) -> str:
        names = self.sample_names(split)
        return fingerprint({name: self.digests[f"{split}/{name}"] for name in names})

    def calibration_cases(self) -> Sequence[Callable[[], SolvedCase]]:
        task = self.task
        training = TrainingRange(task.model.layout, task.statistics, self.frame, task.options)
        return calibration_cases(task, training, self.calibration_shots)

    def infer(self, split: str, given: InferencePass) -> dict[str, float]:
        scores = score_flows(self.task, self.frame, given, split)
        count = len(self.task.splits[split].shots)

        def error(part: str = "") -> str:
            own, mean = (scores[f"{stem}_{split}{part}"] for stem in (HEADLINE, HEADLINE_BASELINE))
            text = f"{own:.2%}" if part else f"{own:.2%} over {count} samples"
            return "constant" if math.isnan(own) else f"{text} (the mean field: {mean:.2%})"

        names = [quantity.name for quantity in self.task.model.layout.quantities]
        parts = [f"{name} {error(f'_{name}')}" for name in names] if len(names) > 1 else []
        say("; ".join([f"{split}: {HEADLINE} {error()}", *parts]))
        return scores


def _fitted_position(theirs: Tensor, own: Tensor) -> Tensor:
    """A position embedding has one cell along a shifted axis, which only one run may have."""
    sides = list(zip(theirs.shape, own.shape, strict=False))
    if theirs.dim() != own.dim() or any(a != b and 1 not in (a, b) for a, b in sides):
        return theirs
    for axis, (_, side) in enumerate(sides):
        theirs = theirs.mean(axis, keepdim=True) if side == 1 else theirs
    return theirs.expand_as(own)
