"""Scoring a run's checkpoint on a data set, and writing the inference files."""

import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

from hpc_train.distributed import console
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.world import abort
from hpc_train.probes.memory import MeasureMemory
from hpc_train.probes.phases import PhaseClock
from hpc_train.problems.registry import problem_named
from hpc_train.problems.setup import InferencePass, SetupContext
from hpc_train.problems.trust.estimate import Trust
from hpc_train.runfiles.history import write_rows
from hpc_train.runfiles.paths import InferencePaths, RunPaths
from hpc_train.runs import shared
from hpc_train.runs.calibrating import trust_for_inference
from hpc_train.runs.options import Options
from hpc_train.runs.resume import for_inference
from hpc_train.training.checkpoint import load_checkpoint
from hpc_train.training.objective import Objective
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError
from hpc_train.util.float32 import float32_precision
from hpc_train.util.stall_guard import stall_guard


@dataclass(frozen=True)
class InferenceRequest:
    """What the `infer` command can ask for beyond the training options."""

    out_dir: Path | None = None
    splits: tuple[str, ...] = ()
    all_levels: bool = False


@dataclass
class InferenceRun:
    options: Options
    source: RunPaths
    out: Path
    comm: Communicator
    device: torch.device
    request: InferenceRequest
    _prepared: bool = False
    _row: dict[str, float] = field(default_factory=dict)

    def prepare(self) -> None:
        """Load the checkpoint and check the data. Nothing is written."""
        with stall_guard(shared.stall_seconds(self.options, self.comm, starting=True), abort):
            comm, device = self.comm, self.device
            console.log_to(None)
            epoch = self.options.load_nth_state_file
            saved = load_checkpoint(self.source.root, "best" if epoch is None else epoch, comm)
            path, epoch = saved.path, saved.epoch
            with comm.checking():
                problem = problem_named(saved.problem)
                options = for_inference(self.options, saved.options, self.source.root)
                for name in ("start", "steps"):
                    if name in options.given() and name not in problem.option_group.model_fields:
                        raise InputError(f"{name} is for rollouts, and this run predicts none.")
            self._clock = clock = PhaseClock(device)
            context = SetupContext(self.source.root, comm, device)
            self._setup = setup = problem.for_inference(
                options, saved, context, self.request.splits
            )
            setup.task.model.load_state_dict(saved.weights)
            global_batch = options.batch_size * comm.size
            self._loader = shared.make_loader(setup, options, comm, device, global_batch)
            with comm.checking():
                self._objective = Objective(setup.task, setup.losses, clock)
            self._paths = InferencePaths(self.out, epoch)
            self._attributes = shared.provenance(options, problem, setup, comm, device)
            self._attributes |= {"checkpoint": path.name, "epoch_start": epoch, "epoch_end": epoch}
            console.say(f"Weights: {path}")
            console.say(setup.description)
            console.say(shared.describe_ranks(comm, device))
            self._find_trust = partial(trust_for_inference, problem, options, saved, context)
            self._prepared = True

    def run(self) -> dict[str, float]:
        if not self._prepared:
            self.prepare()
        self._prepared = False  # Training may have found better weights by the next call.
        stall_seconds = shared.stall_seconds(self.options, self.comm)
        with stall_guard(stall_seconds, abort), float32_precision(self.device):
            comm, paths, began = self.comm, self._paths, time.perf_counter()
            comm.on_root(lambda: make_folder(paths.folder))
            console.log_to(paths.log)
            self._trust = Trust()
            if self._setup.calibration_cases() is not None:
                self._trust = self._find_trust(may_write=self.out.is_relative_to(self.source.root))
                if self._trust.note:
                    console.say(self._trust.note)
            scores: dict[str, float] = {}
            for split, data in self._setup.task.splits.items():
                scores |= self._infer(split)
                scores[f"samples_{split}"] = len(data)
            self._loader.close()
            seconds = self._clock.totals()
            phases = shared.phase_names(self._setup.task, "write_{split}")
            self._row = scores | {f"seconds_{name}": seconds.get(name, 0.0) for name in phases}
            self.finalize(time.perf_counter() - began)
            console.say(f"{paths.summary.name} and any predictions are in {paths.folder}.")
            return scores

    def _infer(self, split: str) -> dict[str, float]:
        comm, paths = self.comm, self._paths
        of_split = {"split": split, "split_fingerprint": self._setup.split_fingerprint(split)}
        given = InferencePass(
            self._objective,
            self._loader,
            comm,
            self._clock,
            paths.predictions(split, comm.rank),
            self._attributes | of_split,
            self.request.all_levels,
            self._trust,
        )
        scores = self._setup.infer(split, given)
        if comm.is_root:  # Files of ranks from an earlier, larger launch would count twice.
            current = {paths.predictions(split, rank) for rank in range(comm.size)}
            for stale in set(paths.all_predictions(split)) - current:
                stale.unlink()
        return scores

    def finalize(self, seconds: float | None) -> None:
        if not self._row or seconds is None:
            return
        if self.comm.is_root:
            memory = MeasureMemory(self.device)
            attributes = self._attributes | {
                "seconds": seconds,
                "memory_reserved": memory.reserved(),
                "memory_alloc": memory.alloc(),
            }
            rows = {self._paths.epoch: self._row}
            write_rows(self._paths.summary, list(self._row), rows, attributes)
        self.comm.barrier()
