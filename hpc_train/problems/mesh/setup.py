"""A mesh task as built for one run: its log lines and its inference."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hpc_train.distributed.console import say
from hpc_train.problems.mesh.baselines import mean_field_errors
from hpc_train.problems.mesh.calibration import calibration_cases
from hpc_train.problems.mesh.encoding import Encoding
from hpc_train.problems.mesh.inheriting import widened_weights
from hpc_train.problems.mesh.mesh_set import MeshSet
from hpc_train.problems.mesh.model import ENCODING
from hpc_train.problems.mesh.scoring import score_split
from hpc_train.problems.mesh.summary import ShotSummary
from hpc_train.problems.mesh.task import MeshTask
from hpc_train.problems.setup import InferencePass, Setup, fingerprint
from hpc_train.problems.trust.traits import SolvedCase
from hpc_train.runfiles.headline import with_parts
from hpc_train.runfiles.names import HEADLINE
from hpc_train.runfiles.stored import to_stored
from hpc_train.training.checkpoint import Checkpoint
from hpc_train.util.netcdf import Attribute


@dataclass(kw_only=True)
class MeshSetup(Setup):
    task: MeshTask
    data: MeshSet
    training: Sequence[ShotSummary]  # The run's own, also where `data` is another set.
    trained: Collection[str]  # The checksums of all shots that the weights have been trained on.

    def __post_init__(self) -> None:
        parts = (self._mean_field_errors(split) for split in self.data.splits)
        self.baselines = {name: error for part in parts for name, error in part.items()}

    def _mean_field_errors(self, split: str) -> dict[str, float]:
        encoding = self.task.model.encoding
        shots = [self.data.summaries[shot] for shot in self.data.splits[split]]
        return mean_field_errors(encoding.layout, encoding.targets, self.training, shots, split)

    def attributes(self) -> dict[str, Attribute]:
        quantities = json.dumps([to_stored(own) for own in self.data.layout.quantities])
        splits = {f"fingerprint_{s}": self.split_fingerprint(s) for s in self.data.splits}
        return {"quantities": quantities, **splits}

    def describe_model(self) -> str:
        return self.data.options.model_name

    def describe_scores(self) -> Iterator[str]:
        encoding, size = self.task.model.encoding, self.task.model.sample_size
        draws = len(self.task.splits["train"]) // len(self.data.splits["train"])
        yield (
            f"Samples: each epoch draws {size.points} points and {size.faces} wall faces from "
            f"each case, {draws} times."
        )
        if encoding.layout.velocity and encoding.layout.has_wall and not encoding.boundary_layer:
            reason = "" if self.data.options.no_slip is False else ", since some seem to move"
            yield f"The velocity is not held at 0 on the walls{reason}. See --no_slip."
        names = ", ".join(quantity.name for quantity in encoding.layout.quantities)
        yield f"Score: {HEADLINE} is the mean of the relative RMS errors of {names}."

    def inherit(self, source: Checkpoint) -> tuple[Mapping[str, Any], set[str]]:
        if ENCODING not in source.entries:
            return source.weights, set()
        theirs = source.read(ENCODING, Encoding)
        return widened_weights(source.weights, theirs, self.task.model.encoding), set()

    def sample_names(self, split: str) -> Sequence[str]:
        return [shot.name for shot in self.data.splits[split]]

    def sample_count(self, split: str) -> int:
        return len(self.data.splits[split])

    def split_fingerprint(self, split: str) -> str:
        names = self.sample_names(split)
        return fingerprint({name: self.digests[f"{split}/{name}"] for name in names})

    def calibration_cases(self) -> list[Callable[[], SolvedCase]]:
        return calibration_cases(self.data, self.task, self.trained)

    def infer(self, split: str, given: InferencePass) -> dict[str, float]:
        scores = score_split(self.data, split, self.task, self.training, given)
        scores |= self._mean_field_errors(split)
        count = self.sample_count(split)
        parts = [f"{HEADLINE} {with_parts(f'{HEADLINE}_{split}', scores)} over {count} samples"]
        parts += [f"{name} {scores[f'{name}_{split}']:.4g}" for name in self.task.load_errors]
        say(f"{split}: {'; '.join(parts)}")
        return scores
