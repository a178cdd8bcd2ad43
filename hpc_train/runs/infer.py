"""Scoring a run's checkpoint on a data set, and writing the inference files."""

import json
import math
import time
from collections.abc import Mapping, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from hpc_train.datasets.fluid_side import warn_of_guessed_side
from hpc_train.datasets.layout import Layout
from hpc_train.datasets.load import checksums, fits_in_memory, scan
from hpc_train.datasets.read_coordinates import read_frame
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.statistics import Statistics, combine
from hpc_train.datasets.summary import read_all
from hpc_train.distributed import console
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.world import abort
from hpc_train.probes.memory import MeasureMemory
from hpc_train.probes.phases import PhaseClock
from hpc_train.problems.steady.dataset import choose_shots, warn_of_trained_shots
from hpc_train.problems.steady.model import Surrogate
from hpc_train.problems.steady.scoring import Scorer
from hpc_train.problems.steady.task import FlowTask
from hpc_train.runfiles.history import write_rows
from hpc_train.runfiles.names import HEADLINE, HEADLINE_BASELINE
from hpc_train.runfiles.paths import SPLITS, InferencePaths, RunPaths
from hpc_train.runs import shared
from hpc_train.runs.options import Options
from hpc_train.runs.problem import Problem, describe_flows, users_problem
from hpc_train.runs.resume import for_inference
from hpc_train.training.checkpoint import Checkpoint, load_checkpoint
from hpc_train.training.evaluation import evaluate
from hpc_train.training.objective import Objective
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError
from hpc_train.util.float32 import float32_precision
from hpc_train.util.quantities import quantities
from hpc_train.util.stall_guard import stall_guard

S = TypeVar("S", bound=Sized)
_MOST_SHOTS, _MOST_BYTES = 256, 2**30  # That are read to complete an older checkpoint.


@dataclass(frozen=True)
class Request:
    """What the `infer` command can ask for beyond the training options."""

    out_dir: Path | None = None
    splits: tuple[str, ...] = ()
    all_levels: bool = False


class InferenceRun:
    def __init__(
        self,
        options: Options,
        source: RunPaths,
        out: Path,
        comm: Communicator,
        device: torch.device,
        request: Request,
    ) -> None:
        self._options = options
        self._source = source
        self._out = out
        self._comm = comm
        self._device = device
        self._request = request
        self._prepared = False
        self._row: dict[str, float] = {}

    def prepare(self) -> None:
        """Load the checkpoint and check the data. Nothing is written."""
        with stall_guard(shared.stall_seconds(self._options, self._comm, starting=True), abort):
            self._prepare()

    def run(self) -> dict[str, float]:
        if not self._prepared:
            self.prepare()
        self._prepared = False  # Training may have found better weights by the next call.
        stall_seconds = shared.stall_seconds(self._options, self._comm)
        with stall_guard(stall_seconds, abort), float32_precision(self._device):
            return self._run()

    def _prepare(self) -> None:
        comm, device = self._comm, self._device
        console.log_to(None)
        epoch = self._options.load_nth_state_file
        saved = load_checkpoint(self._source.root, "best" if epoch is None else epoch, comm)
        path, epoch = saved.path, saved.epoch
        with comm.checking():
            options = for_inference(self._options, saved.options, self._source.root)
        self._clock = clock = PhaseClock(device)
        if options.task:
            problem = self._users_problem(options)
        else:
            problem = self._flow_problem(options, saved)
        self._task = task = problem.task
        self._digests = problem.digests
        task.model.load_state_dict(saved.weights)
        self._loader = shared.make_loader(problem, comm, device, options.batch_size * comm.size)
        with comm.checking():
            self._objective = Objective(task, options.losses if options.task else None, clock)
        self._paths = InferencePaths(self._out, epoch)
        self._attributes = shared.provenance(options, problem.digests, comm, device)
        self._attributes |= {"checkpoint": path.name, "epoch_start": epoch, "epoch_end": epoch}
        console.say(f"Weights: {path}")
        console.say(problem.description)
        console.say(shared.describe_ranks(comm, device))
        self._prepared = True

    def _run(self) -> dict[str, float]:
        comm, paths, began = self._comm, self._paths, time.perf_counter()
        comm.on_root(lambda: make_folder(paths.folder))
        console.log_to(paths.log)
        scores: dict[str, float] = {}
        for split, data in self._task.splits.items():
            if isinstance(self._task, FlowTask):
                scores |= self._predict(self._task, split)
            else:
                own = evaluate(self._objective, self._loader, split, comm, self._clock)
                console.say(", ".join(f"{name} {value:.4g}" for name, value in own.items()))
                scores |= own
            scores[f"samples_{split}"] = len(data)
        self._loader.close()
        seconds = self._clock.totals()
        phases = shared.phase_names(self._task, "write_{split}")
        self._row = scores | {f"seconds_{name}": seconds.get(name, 0.0) for name in phases}
        self.finalize(time.perf_counter() - began)
        console.say(f"{paths.summary.name} and any predictions are in {paths.folder}.")
        return scores

    def _predict(self, task: FlowTask, split: str) -> dict[str, float]:
        comm, paths = self._comm, self._paths
        scorer = Scorer(
            self._objective,
            self._loader,
            self._statistics,
            self._frame,
            comm,
            self._clock,
            all_levels=self._request.all_levels,
        )
        names = [shot.name for shot in task.splits[split].shots]
        own = paths.predictions(split, comm.rank)
        digest = shared.fingerprint({name: self._digests[f"{split}/{name}"] for name in names})
        attributes = self._attributes | {"split": split, "split_fingerprint": digest}
        scores = scorer.score(split, names, own, attributes)
        if comm.is_root:  # Files of ranks from an earlier, larger launch would count twice.
            current = {paths.predictions(split, rank) for rank in range(comm.size)}
            for stale in set(paths.all_predictions(split)) - current:
                stale.unlink()
        console.say(_verdict(scores, split, task.model.layout.targets, len(names)))
        return scores

    def _users_problem(self, options: Options) -> Problem:
        problem = users_problem(options, self._comm, self._device)
        with self._comm.checking():
            problem.task.splits = self._wanted(problem.task.splits, str(options.task))
        return problem

    def _flow_problem(self, options: Options, saved: Checkpoint) -> Problem:
        comm = self._comm
        layout, shots = comm.on_root(lambda: choose_shots(options, saved))
        self._statistics = statistics = _completed(saved, layout, shots.get("train", []), comm)
        warn_of_guessed_side(saved.read("layout", Layout), statistics.solids)
        with comm.checking():
            shots = self._wanted(shots, options.data_dir)
        in_memory = fits_in_memory(sum(map(len, shots.values())), layout, options.loading, comm)
        data = scan(shots, layout, in_memory, comm, known={})
        comm.on_root(lambda: warn_of_trained_shots(saved, layout, shots, checksums(data.inventory)))
        first = next(iter(shots.values()))[0]
        self._frame = comm.on_root(
            lambda: read_frame(first, layout, options.data_dir, statistics.spacing)
        )
        options = options.model_copy(update={"losses": None, "metrics": ("all",)})
        with comm.checking():
            model = Surrogate(layout, statistics, options).to(self._device)
            task = FlowTask(data.splits, model, statistics, options)
        description = describe_flows(task, options.data_dir, in_memory)
        digests = checksums(data.inventory)
        return Problem(task, options, description, digests, in_memory, {}, lambda seed: model)

    def finalize(self, seconds: float | None) -> None:
        if not self._row or seconds is None:
            return
        if self._comm.is_root:
            memory = MeasureMemory(self._device)
            attributes = self._attributes | {
                "seconds": seconds,
                "memory_reserved": memory.reserved(),
                "memory_alloc": memory.alloc(),
            }
            rows = {self._paths.epoch: self._row}
            write_rows(self._paths.summary, list(self._row), rows, attributes)
        self._comm.barrier()

    def _wanted(self, splits: Mapping[str, S], owner: Path | str) -> dict[str, S]:
        present = [split for split in SPLITS if len(splits.get(split, ()))]
        wanted = self._request.splits or [s for s in present if s != "train"] or present
        for split in wanted:
            if split not in present:
                raise InputError(f"{owner} has no {split} samples.")
        return {split: splits[split] for split in wanted}


def _completed(
    saved: Checkpoint, layout: Layout, shots: list[Shot], comm: Communicator
) -> Statistics:
    """The run's statistics. What an older checkpoint lacks for `rel_error` is measured on its
    training shots, if `shots` are those; otherwise it is estimated from the rest."""
    statistics, inventory = saved.read("statistics", Statistics), json.loads(saved.entries["shots"])
    own = [shots[index] for index in statistics.labelled or () if index < len(shots)] or shots
    own = [shot for shot in own if f"train/{shot.name}" in inventory]
    if statistics.sizes or not own:
        return statistics

    def measured() -> Statistics:
        with suppress(InputError):
            count = min(_MOST_SHOTS, math.ceil(_MOST_BYTES / layout.sample_bytes()))
            some = own[:: math.ceil(len(own) / count)]
            found = read_all(some, layout, keep=False, measure=True)
            if found.checksums == [inventory[f"train/{shot.name}"][0] for shot in some]:
                new = combine(np.array(found.rows), torch.as_tensor(found.target_sum), layout)
                return replace(statistics, sizes=new.sizes, fluid_mean=new.fluid_mean)
        return statistics

    return comm.on_root(measured)


def _verdict(scores: Mapping[str, float], split: str, targets: tuple[str, ...], count: int) -> str:
    def error(part: str = "") -> str:
        own, usual = (scores[f"{stem}_{split}{part}"] for stem in (HEADLINE, HEADLINE_BASELINE))
        samples = "" if part else f" over {count} samples"
        return (
            "constant" if math.isnan(own) else f"{own:.2%}{samples} (the mean field: {usual:.2%})"
        )

    names = [quantity.name for quantity in quantities(targets)]
    parts = [f"{name} {error(f'_{name}')}" for name in names] if len(names) > 1 else []
    return "; ".join([f"{split}: {HEADLINE} {error()}", *parts])
