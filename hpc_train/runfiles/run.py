"""A run's folder, as a report reads it. Files that are missing or damaged are listed in `faults`.

A score is named by a pattern, such as `loss_{split}`, and `of_split` gives its name in the files.
"""

import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from hpc_train.geometry.grids import Array
from hpc_train.runfiles.headline import PERSISTENCE, REL_L2, rel_l2_misleads, targets_in
from hpc_train.runfiles.history import History, read_history, read_rows
from hpc_train.runfiles.migrations import migrate
from hpc_train.runfiles.names import BLOWN_UP, HEADLINE, HEADLINE_BASELINE
from hpc_train.runfiles.paths import SPLITS, RunPaths
from hpc_train.runfiles.predictions import Predictions, find_inference
from hpc_train.runfiles.sample_scores import SampleScores
from hpc_train.runfiles.status import read_status
from hpc_train.runfiles.stored import from_stored
from hpc_train.util.errors import InputError
from hpc_train.util.lock import is_held
from hpc_train.util.quantities import Quantity, quantities

ERROR, L2_ERROR = f"{HEADLINE}_{{split}}", f"{REL_L2}_{{split}}"
_BASELINES = (f"{HEADLINE_BASELINE}_{{split}}", f"{REL_L2}_mean_field_{{split}}")
_NO_METRICS = ("seconds_", "samples_", HEADLINE_BASELINE, f"{REL_L2}_mean_field")
HELD_OUT_FIRST = SPLITS[::-1]
_SPLIT = re.compile(f"(?<=_)({'|'.join(SPLITS)})(?=_|$)")


def of_split(metric: str, split: str) -> str:
    return metric.replace("{split}", split)


def without_split(name: str) -> str:
    """The pattern of a score's name: `loss_{split}` for `loss_test`."""
    return _SPLIT.sub("{split}", name, count=1)


def label_of(metric: str) -> str:
    return metric.replace("_{split}", "")


class Run:
    def __init__(self, root: Path, name: str | None = None) -> None:
        # Training scores a rollout's first steps, and inference all of them. Runs that are shown
        # side by side must agree on which of the two counts.
        self.prefers_whole_rollouts = True
        self.paths = RunPaths.containing(root)
        self.name = name or self.paths.root.resolve().name
        self.faults: list[str] = []
        if not root.is_dir():
            raise InputError(f"{root} is not a folder. Name the folder of a run or a study.")
        self.status = read_status(self.paths.status)
        self.inference = find_inference(self.paths.root)
        if not (self.status or self.inference or self.paths.results()):
            inner = sorted(path.parent for path in root.glob("*/status.json"))
            hint = f"Did you mean {inner[0]}?" if inner else "Name the run_dir of a run."
            raise InputError(f"{root} holds no results of a run. {hint}")
        if not self.status and self.paths.results():
            self._fault(f"{self.paths.status} is missing or damaged.")
        self._inference_scores, self.inference_attributes = self._read_inference_summary()
        step = re.search(r"step_(\d+)", self.inference_attributes.get("checkpoint", ""))
        self._inferred_step = int(step[1]) if step else None

    def _fault(self, text: str) -> None:
        text = text.replace(f" {self.paths.root}/", " ").removeprefix(f"{self.paths.root}/")
        if (text := text.removesuffix(" Move it away.")) not in self.faults:
            self.faults.append(text)

    @cached_property
    def history(self) -> History:
        history, present = read_history(self.paths, self._fault), self.paths.results()
        wanted = {s: int(own[min(own)].get("size", 1)) for s, own in history.headers.items()}
        # A segment that died early leaves no files. They are missed only if epochs are missing.
        if set(range(self.status.get("epochs_done", 0))) - set(history.epochs):
            wanted |= {s: 1 for s in range(self.status.get("segment", 0) + 1) if s not in present}
        for segment, size in wanted.items():
            for rank in sorted(set(range(size)) - set(present.get(segment, ()))):
                self._fault(f"The result file {self.paths.result(rank, segment)} is missing.")
        return history

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes of the last segment's result file."""
        return self.history.segments[-1] if self.history.headers else {}

    @cached_property
    def options(self) -> dict[str, Any]:
        with suppress(OSError, yaml.YAMLError):
            if isinstance(options := yaml.safe_load(self.paths.config.read_bytes()), dict):
                return {str(k): v for k, v in options.items() if k != "format_version"}
        if self.status:
            self._fault(f"{self.paths.config} is missing or damaged.")
        return {}

    def _logged(self, kind: str, key: str) -> list[tuple[int, float]]:
        """The step, and the value of `key`, of each event of a kind."""
        found, mark = [], f'"event": "{kind}"'.encode()
        with suppress(OSError), self.paths.events.open("rb") as file:
            for line in file:
                with suppress(ValueError, KeyError, TypeError):  # The last may be half written.
                    if mark in line:
                        event = json.loads(line)
                        found.append((event["step"], float(event[key])))
        return found

    @cached_property
    def step_losses(self) -> dict[int, float]:
        return dict(self._logged("step", "loss"))

    @cached_property
    def hook_seconds(self) -> float:
        """The time that rank 0 spent in hooks, in the segments that have ended."""
        return sum(seconds for _, seconds in self._logged("end", "seconds_hooks"))

    @property
    def state(self) -> str:
        state = str(self.status.get("state", "unknown"))
        return "interrupted" if state == "running" and not is_held(self.paths.lock) else state

    @property
    def ranks(self) -> int:
        return int(self.status.get("ranks") or self.attributes.get("size", 1))

    @property
    def segment_seconds(self) -> list[float]:
        seconds = [float(header["seconds"]) for header in self.history.segments]
        if seconds and self.status.get("state") == "running":  # The files lag by up to an epoch.
            seconds[-1] += max(0.0, self.status.get("seconds", 0) - sum(seconds))
        return seconds

    @property
    def seconds(self) -> float:
        return sum(self.segment_seconds) or float(self.status.get("seconds", 0))

    @property
    def restarts(self) -> int:
        return max([int(self.status.get("segment", 0)), *self.history.headers])

    @property
    def levels(self) -> int:
        names = [*self.history.variables, *self._inference_scores]
        return 1 + max((int(m[1]) for n in names if (m := re.search(r"_Lv(\d+)$", n))), default=0)

    def curve(self, name: str) -> tuple[Array, Array]:
        """The epochs that have a value, and the values, on which all ranks agree."""
        if name not in self.history.variables:
            return np.empty(0, int), np.empty(0)
        values = np.fmax.reduce(self.history.variables[name])
        known = np.isfinite(values)
        return np.array(self.history.epochs)[known], values[known]

    @cached_property
    def metrics(self) -> list[str]:
        """The patterns of all scores that are recorded by split."""
        names = [*self.history.variables, *self.best, *self.inferred]
        scores = (n for n in names if not n.startswith(_NO_METRICS))
        return [name for name in dict.fromkeys(map(without_split, scores)) if "{split}" in name]

    @cached_property
    def metric(self) -> str:
        """The relative error that training recorded, or else the score that chose the weights."""
        recorded = set(map(without_split, [*self.history.variables, *self.best]))
        if ERROR in recorded and self.quantities:
            return ERROR
        if L2_ERROR in recorded:
            return L2_ERROR
        score = self.status.get("best_score")
        chosen = [without_split(name) for name, value in self.best.items() if value == score]
        return min((name for name in chosen if "{split}" in name), key=len, default="loss_{split}")

    @property
    def has_relative_error(self) -> bool:
        return self.metric in (ERROR, L2_ERROR)

    @property
    def has_rollouts(self) -> bool:
        return "history_frames" in self.attributes | self.inference_attributes

    @property
    def problem(self) -> str:
        """The name under which the run's kind of problem is registered."""
        stored = {"config": self.options, **self.inference_attributes, **self.attributes}
        return str(migrate("results", stored)["problem"])

    @cached_property
    def targets(self) -> list[str]:
        """The fields that have relative errors of their own."""
        best = self.status.get("best_values", ())
        return targets_in([*self.history.variables, *best, *self._inference_scores])

    @cached_property
    def quantities(self) -> list[Quantity]:
        """As the files state them, or else as the targets' names imply."""
        if stored := (self.inference_attributes | self.attributes).get("quantities"):
            return [from_stored(Quantity, own, self.paths.root) for own in json.loads(stored)]
        return quantities(self.targets)

    @cached_property
    def headline(self) -> str:
        """The verdict's score: `metric`, or the inference's `rel_error` where that is fairer."""
        is_inferred = any(self.score(split, ERROR) is not None for split in SPLITS)
        return ERROR if is_inferred and rel_l2_misleads(self.targets) else self.metric

    @property
    def is_misleading(self) -> bool:
        """Whether only `rel_l2` is known, where `infer` would add the fairer `rel_error`."""
        if self.headline != L2_ERROR or not rel_l2_misleads(self.targets):
            return False
        return all(own.predictions.grid for own in self.predicted.values())  # It needs a grid.

    def errors_first(self, names: Iterable[str]) -> list[str]:
        """Scores in the order in which they are shown, without those that repeat or mislead."""
        hidden = [f"{HEADLINE}_{self.quantities[0].name}"] if len(self.quantities) == 1 else []
        if self.metric == ERROR:
            hidden += [f"{REL_L2}_{own.name}" for own in self.quantities if not own.is_vector]
            if not self.has_rollouts:  # Published errors of rollouts are often rel_l2.
                hidden.append(REL_L2)
        kept = (name for name in dict.fromkeys(names) if label_of(name) not in hidden)
        return sorted(kept, key=lambda n: (not n.startswith(HEADLINE), not n.startswith(REL_L2)))

    @cached_property
    def best_epoch(self) -> int | None:
        if self.status:
            return self.status.get("best_epoch")
        epochs, values = self.curve(f"{HEADLINE}_validation")
        if not len(epochs):
            epochs, values = self.curve(f"{REL_L2}_validation")
        return int(epochs[values.argmin()]) if len(epochs) else None

    @cached_property
    def best(self) -> dict[str, float]:
        """The scores of the best weights; until some are chosen, of the last epoch."""
        if values := self.status.get("best_values"):
            return dict(values)
        if not self.history.epochs:
            return dict(self.inferred)
        return self._row(self.history.epochs[-1] if self.best_epoch is None else self.best_epoch)

    def _row(self, epoch: int) -> dict[str, float]:
        curves = {name: self.curve(name) for name in self.history.variables}
        return {n: float(v[at == epoch][0]) for n, (at, v) in curves.items() if epoch in at}

    def score(self, split: str, metric: str | None = None) -> float | None:
        """The best weights' score on the run's own data."""
        name = of_split(metric or self.headline, split)
        if self.has_rollouts:  # Scores of rollouts of two lengths must not be mixed.
            value = (self.inferred if self.scores_whole_rollouts(split) else self.best).get(name)
        else:
            value = self.best.get(name, self.inferred.get(name) if self.is_usable(split) else None)
        return None if value is None or math.isnan(value) else value

    def is_usable(self, split: str) -> bool:
        """Whether the inference is of the best weights, and of the run's own samples."""
        return self.is_inference_current and self.is_own_data(split)

    def scores_whole_rollouts(self, split: str) -> bool:
        """Whether the split's scores are the inference's, and not those that training recorded."""
        name = of_split(ERROR, split)
        is_wanted = self.prefers_whole_rollouts or not self.history.epochs
        if not (self.has_rollouts and is_wanted and self.is_usable(split)):
            return False
        have_all_blown_up = self.inferred.get(f"{BLOWN_UP}_{split}") == 1
        return have_all_blown_up or math.isfinite(self.inferred.get(name, math.nan))

    @property
    def verdict_split(self) -> str | None:
        """Whole rollouts say more than short ones. If all have blown up, they have no score."""
        for split in (*filter(self.scores_whole_rollouts, HELD_OUT_FIRST[:2]), *HELD_OUT_FIRST):
            if self.score(split) is not None or self.scores_whole_rollouts(split):
                return split
        return None

    @property
    def baseline_name(self) -> str:
        return "persistence" if self.has_rollouts else "mean field"

    def baseline(self, split: str, quantity: str | None = None) -> float | None:
        """The `rel_error` of the mean field, or for rollouts of persistence."""
        if self.has_rollouts:
            return None if quantity else self.score(split, f"{PERSISTENCE}_{{split}}")
        names = [of_split(name, split) for name in _BASELINES]
        if quantity:
            names = [f"{names[0]}_{quantity}"]
        elif rel_l2_misleads(self.targets):
            names = [] if self.is_misleading else names[:1]
        known = (self.inferred if self.is_own_data(split) else {}) | self.attributes
        values = (float(known.get(name, math.nan)) for name in names)
        return next(filter(math.isfinite, values), None)

    def _read_inference_summary(self) -> tuple[dict[str, float], dict[str, Any]]:
        try:
            if self.inference:
                rows, attributes = read_rows(self.inference.summary)
                return rows[self.inference.epoch], attributes
        except InputError as error:
            self._fault(str(error))
        return {}, {}

    @cached_property
    def inferred(self) -> dict[str, float]:
        """The last inference's scores. Older files get `rel_error` here, where they need it."""
        row = dict(self._inference_scores)
        if rel_l2_misleads(self.targets) and ERROR not in map(without_split, row):
            for scored in self.scored.values():
                row |= scored.rescored
        return row

    @property
    def is_inference_current(self) -> bool:
        if self._inferred_step is not None and "best_step" in self.status:
            return bool(self._inferred_step == self.status["best_step"])
        return self.inference is None or self.best_epoch in (None, self.inference.epoch)

    def is_own_data(self, split: str) -> bool:
        """Whether inference scored the run's own samples.

        Where the files lack a fingerprint of the split, this compares what the same weights scored.
        """
        if self.inference is None:
            return True
        if (key := f"fingerprint_{split}") in self.inference_attributes and self.attributes:
            return bool(self.inference_attributes[key] == self.attributes.get(key))
        recorded = self.best if self.is_inference_current else self._row(self.inference.epoch)
        if not self.is_inference_current and recorded.get("step") != self._inferred_step:
            recorded = {}
        names = (of_split(name, split) for name in ("samples_{split}", *_BASELINES, self.metric))
        # A training score is a mean over an epoch, while the weights change, so it never matches.
        known = self.attributes | (recorded if split != "train" else {})
        inferred = self._inference_scores
        return all(
            math.isclose(known[name], inferred[name], rel_tol=1e-3)
            for name in names
            if name in known and math.isfinite(inferred.get(name, math.nan))
        )

    @cached_property
    def predicted(self) -> dict[str, SampleScores]:
        """The splits of the last inference, with the held-out ones first."""
        found, files, row = {}, self.inference, self._inference_scores
        for split in HELD_OUT_FIRST:
            # Baselines have always come with prediction files, so then a lost file is a fault.
            baselines = (*_BASELINES, f"{PERSISTENCE}_{{split}}")
            is_expected = any(of_split(name, split) in row for name in baselines)
            # Files of a split that the summary lacks are left from an earlier inference.
            is_recent = not row or f"samples_{split}" in row
            if files and (is_expected or (is_recent and files.all_predictions(split))):
                try:
                    found[split] = SampleScores(split, Predictions(files, split, self._fault))
                except InputError as error:
                    self._fault(str(error))
        return found

    @property
    def scored(self) -> dict[str, SampleScores]:
        """The predicted splits whose samples have errors by which to rank them."""
        return {split: own for split, own in self.predicted.items() if own.ranked}
