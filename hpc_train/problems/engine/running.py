"""Deciding, call by call, whether ONNX Runtime or torch runs a model."""

import logging
import os
from collections.abc import Hashable
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from hpc_train.datasets.loader import Batch
from hpc_train.problems.engine.recording import record
from hpc_train.problems.engine.snapshot import Snapshot

_log = logging.getLogger(__name__)
# A model is converted after this many calls, when torch has cost about as much as that does. They
# are counted and not timed, so that the same program gives the same bits every time.
CALLS_BEFORE_CONVERTING = 32
_VALUES_PER_CALL = 2**14  # Several samples count as one call for this many of an input's values.
_MAX_VALUES = 2**20  # Of one sample's input. Recording holds every intermediate result at once.
_MAX_SESSIONS = 4  # For other shapes, or other numbers of threads. Each has a copy of the weights.
_CHECKED_SAMPLES, _TOLERANCE = 2, 1e-5

_engines: WeakKeyDictionary[nn.Module, "_Engine"] = WeakKeyDictionary()
# A forked process lacks the threads of its parent's sessions, so it can neither use nor close them.
_inherited: list["_Engine"] = []


def _forget_engines() -> None:
    _inherited.extend(_engines.values())
    _engines.clear()


os.register_at_fork(after_in_child=_forget_engines)


def run_model(model: nn.Module, batch: Batch) -> Batch:
    """`model(batch)`, in ONNX Runtime where that gives the same and has become worth its cost."""
    found = None
    if _is_plain_call(batch):
        found = (_engines.get(model) or _engines.setdefault(model, _Engine())).run(model, batch)
    return found or model(batch)


def _is_plain_call(batch: Batch) -> bool:
    """Whether it is on the CPU, and torch is not to differentiate, trace or transform it."""
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
    ) and all(
        type(values) is Tensor
        and values.is_cpu
        and not (values.requires_grad and torch.is_grad_enabled())
        and forward_ad.unpack_dual(values).tangent is None
        for values in batch.values()
    )


class _Engine:
    """A model's sessions, for as long as the model stays as it is."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._calls = 0
        self._snapshot: Snapshot | None = None
        self._sessions: dict[Hashable, _Session | None] = {}  # None if torch must do the work.

    def run(self, model: nn.Module, batch: Batch) -> Batch | None:
        """None if the call is for torch."""
        count = len(next(iter(batch.values())))
        size = max(values.numel() for values in batch.values()) // count
        # A session takes one sample at a time, and torch is as fast on a batch of small ones.
        if size > _MAX_VALUES or (count > 1 and size < _VALUES_PER_CALL // 4):
            return None
        if self._snapshot and not self._snapshot.is_current():
            self._reset()
        if self._calls < CALLS_BEFORE_CONVERTING:
            self._calls += max(1, count * min(size, _VALUES_PER_CALL) // _VALUES_PER_CALL)
            return None
        snapshot = self._snapshot = self._snapshot or Snapshot(model)
        if not snapshot.is_convertible or snapshot.is_watched():
            return None
        kinds = ((name, values.shape[1:], values.dtype) for name, values in batch.items())
        key, sessions = (torch.get_num_threads(), *kinds), self._sessions
        try:
            if key not in sessions and len(sessions) < _MAX_SESSIONS:
                sessions[key] = _Session(model, _sample(batch, 0))
            if session := sessions.get(key):
                return _joined([session.run(model, _sample(batch, k)) for k in range(count)])
        except Exception as error:  # If the model is at fault, torch will raise it again.
            _log.debug("The model stays in torch: %r", error)
            sessions[key] = None
        return None


class _Session:
    """A model in ONNX Runtime, for one sample at a time."""

    def __init__(self, model: nn.Module, sample: Batch) -> None:
        self._program = record(model, sample)
        self._unchecked = _CHECKED_SAMPLES

    def run(self, model: nn.Module, sample: Batch) -> Batch:
        found = self._program(sample)
        if self._unchecked > 0:
            _check(found, model(sample))
            self._unchecked -= 1
        return found


def _check(found: Batch, expected: Batch) -> None:
    for name, values in expected.items():
        # An ensemble's deviation has the rounding errors of its target.
        size = expected.get(name.removesuffix("_std"), values).abs().max().item()
        if found[name].shape != values.shape or not found[name].allclose(
            values, 0, _TOLERANCE * size
        ):
            raise ArithmeticError(f"ONNX Runtime and torch differ in {name}.")


def _sample(batch: Batch, index: int) -> Batch:
    return {name: own if len(own) == 1 else own[index : index + 1] for name, own in batch.items()}


def _joined(parts: list[Batch]) -> Batch:
    if len(parts) == 1:
        return parts[0]
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
