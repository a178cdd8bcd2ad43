"""Calibrating a run's error estimate: when training ends, or in `infer` for other weights.

A calibration is an addition to a run. Whatever goes wrong here gives a warning, and no error.
"""

import copy
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import nn

from hpc_train.datasets.shared_reading import ShotReading
from hpc_train.distributed.communicator import Communicator
from hpc_train.distributed.console import say
from hpc_train.problems.base import Problem
from hpc_train.problems.setup import Setup, SetupContext
from hpc_train.problems.trust.estimate import FEWEST_TRAINED, Trust
from hpc_train.problems.trust.stored import read_calibration, weights_checksum, write_calibration
from hpc_train.problems.trust.traits import SlowCase, SolvedCase
from hpc_train.runfiles.calibration import Calibration, MeasuredCase
from hpc_train.runs.options import Options
from hpc_train.training.checkpoint import Checkpoint, load_checkpoint
from hpc_train.training.kernels import evaluating
from hpc_train.training.state import stored_weights
from hpc_train.util.errors import InputError, describe

_MOST_OF_BUDGET = 0.2
_TRIAL_STEPS = 16


def calibrate_best(setup: Setup, run: Path, comm: Communicator) -> None:
    """Calibrate the best weights of a run that has trained with `setup`, unless they are."""
    if not setup.calibration_cases():
        return
    try:
        saved = load_checkpoint(run, "best", comm)
    except InputError:  # The run has taken no step, or has lost its files, which `infer` reports.
        return
    if not comm.on_root(lambda: read_calibration(saved) is not None):
        _store(saved, _measure(setup, saved, comm), comm)


def trust_for_inference(
    problem: Problem[Options],
    options: Options,
    saved: Checkpoint,
    context: SetupContext,
    may_write: bool,
) -> Trust:
    """Weights that lack a calibration get one, if the data are those of their run."""
    comm, own_data = context.comm, Path(saved.options["data_dir"])
    trust = comm.on_root(lambda: Trust.of(saved, problem.signal_powers))
    if bool(trust.members) or comm.on_root(lambda: _is_other(options.data_dir, own_data)):
        return trust
    # A start that `infer` was given does not apply here, and may not fit these trajectories.
    options = options.model_copy(update={"start": None, "steps": None})
    for splits in (("train", "validation"), ("train",)):
        with suppress(InputError):  # The set lacks one of them.
            setup = problem.for_inference(options, saved, context, splits)
            if calibration := _measure(setup, saved, comm):
                _store(saved, calibration if may_write else None, comm)
                return Trust([calibration], problem.signal_powers)
            break
    return trust


def _is_other(data: Path, own: Path) -> bool:
    """If the run's own set is gone, the given one may be that set in a new place."""
    return own.exists() and data.resolve() != own.resolve()


def seconds_to_calibrate(setup: Setup, budget: float | None, comm: Communicator) -> float:
    """How much of a time budget to keep for `calibrate_best`, from a trial on the first weights."""
    if not budget:
        return 0.0
    quick, slow = _by_cost(setup.calibration_cases() or ())
    if not quick:
        return 0.0

    def seconds(case: Callable[[], SolvedCase]) -> float:
        began = time.perf_counter()
        _measured(case)
        return time.perf_counter() - began

    def trial() -> float:
        with _in_evaluation_mode(setup.task.model):
            some = (quick[0], quick[len(quick) // 2], quick[-1])  # The first call is slow.
            total = sorted(map(seconds, some))[1] * math.ceil(len(quick) / comm.size)
            if slow:
                steps = math.ceil(len(slow) / comm.size) * fmean(case.steps for case in slow)
                short = replace(slow[0], steps=min(slow[0].steps, _TRIAL_STEPS))
                total += seconds(short) / short.steps * steps
        return total

    return min(comm.on_root(trial), _MOST_OF_BUDGET * budget)


def _by_cost(
    cases: Sequence[Callable[[], SolvedCase]],
) -> tuple[list[Callable[[], SolvedCase]], list[SlowCase]]:
    """The ranks share each group by itself, so that no rank gets all the slow cases."""
    slow = [case for case in cases if isinstance(case, SlowCase)]
    return [case for case in cases if not isinstance(case, SlowCase)], slow


def _measure(setup: Setup, saved: Checkpoint, comm: Communicator) -> Calibration | None:
    """Each case is measured alone, so the result is the same on any number of ranks."""
    model, cases = setup.task.model, setup.calibration_cases() or ()
    before = copy.deepcopy(stored_weights(model))
    _load(model, saved.weights)
    with _in_evaluation_mode(model):
        gathered = partial(ShotReading(comm).gathered, "Calibrating", work=_measured)
        found = [own for group in _by_cost(cases) if group for own in gathered(group)]
    _load(model, before)
    if faults := [own for own in found if isinstance(own, str)]:
        say(f"Warning: predictions will have no error estimate, since this failed: {faults[0]}")
        return None
    measured = [own for own in found if isinstance(own, MeasuredCase)]
    calibration = Calibration(weights_checksum(saved), measured)
    return calibration if len(calibration.trained) >= FEWEST_TRAINED else None


def _load(model: nn.Module, weights: Mapping[str, Any]) -> None:
    """A buffer whose shape follows the batch is a cache, and stays as it is."""
    buffers = {name: own for name, own in model.named_buffers() if name in weights}
    caches = {name: own for name, own in buffers.items() if own.shape != weights[name].shape}
    model.load_state_dict({**weights, **caches} if caches else weights)


@contextmanager
def _in_evaluation_mode(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    yield
    for module, mode in modes.items():
        module.training = mode


def _measured(measure: Callable[[], SolvedCase]) -> MeasuredCase | str:
    """A fault comes back as text, since the other ranks are waiting for this one."""
    try:
        with evaluating():
            case = measure()
        traits = case.traits
        if not (math.isfinite(case.error) and traits.embedding.isfinite().all()):
            return f"the prediction of {case.name} is not finite."
        misses, measures, signals = map(_finite, (case.misses, traits.measures, traits.signals))
        vectors = map(_rounded, (traits.embedding.tolist(), traits.shape.tolist(), case.by_step))
        return MeasuredCase(
            case.name, case.held_out, float(case.error), misses, measures, signals, *vectors
        )
    except Exception as error:
        return describe(error)


def _finite(values: Mapping[str, Any]) -> dict[str, float]:
    return {name: float(own) for name, own in values.items() if math.isfinite(own)}


def _rounded(values: Sequence[float]) -> list[float]:
    """A network's float32 has no more digits, and the file is half as large."""
    return [float(f"{own:.8g}") for own in values]


def _store(saved: Checkpoint, calibration: Calibration | None, comm: Communicator) -> None:
    if calibration and comm.is_root:
        try:
            write_calibration(saved, calibration)
        except Exception as error:
            say(f"Warning: the error estimate's calibration is not saved: {describe(error)}")
    comm.barrier()
