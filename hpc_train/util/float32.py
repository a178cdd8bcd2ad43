"""Choosing between true float32 and TensorFloat-32 (TF32) for a block of code.

torch has two sets of switches for this. The older are `cudnn.allow_tf32` and
`set_float32_matmul_precision`. Since 2.9, each kind of operation also has an `fp32_precision`.
Reading an older switch raises an error while the two sets disagree, and both torch's compiler and
users' networks read them. So this module always sets both.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_backends: Any = torch.backends  # Its switches depend on torch's version.
_HAS_FP32_PRECISION = hasattr(_backends, "fp32_precision")


@contextmanager
def float32_precision(device: torch.device, *, tf32: bool = False) -> Iterator[None]:
    """Compute in true float32 on `device`, or in TF32, and then restore the caller's settings.

    The settings belong to the process, so they also hold on the thread of a backward pass.
    """
    with ExitStack() as stack:
        if device.type == "cuda":
            _set_matmul(stack, "high" if tf32 else "highest")
            _set_cudnn(stack, tf32)
        elif _cpu_may_round():
            _set_matmul(stack, "highest")
            _set_each(stack, _operations("mkldnn", "conv", "rnn"), "ieee")
        yield


def _cpu_may_round() -> bool:
    """Whether the caller has allowed TF32 or bfloat16 in place of float32, which some CPUs have."""
    if not _HAS_FP32_PRECISION:
        return torch.get_float32_matmul_precision() != "highest"
    operations = _operations("mkldnn", "matmul", "conv", "rnn")
    return any(operation.fp32_precision in ("tf32", "bf16") for operation in operations)


def _set_matmul(stack: ExitStack, precision: str) -> None:
    # With these at "ieee", the older switch can be read whatever its value.
    _set_each(stack, _operations("cuda", "matmul") + _operations("mkldnn", "matmul"), "ieee")
    stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    torch.set_float32_matmul_precision(precision)


def _set_cudnn(stack: ExitStack, tf32: bool) -> None:
    operations = _operations("cudnn", "conv", "rnn")
    _set_each(stack, operations, "tf32")
    try:
        allowed = _backends.cudnn.allow_tf32
    except RuntimeError:  # The older switch disagrees with "tf32", so it is off.
        allowed = False
    stack.callback(setattr, _backends.cudnn, "allow_tf32", allowed)
    _backends.cudnn.allow_tf32 = tf32
    for operation in operations:  # Otherwise they would inherit `torch.backends.fp32_precision`.
        operation.fp32_precision = "tf32" if tf32 else "ieee"


def _operations(backend: str, *names: str) -> list[Any]:
    """The objects that have an `fp32_precision`. Before torch 2.9 there are none."""
    if not _HAS_FP32_PRECISION:
        return []
    return [getattr(getattr(_backends, backend), name) for name in names]


def _set_each(stack: ExitStack, operations: list[Any], precision: str) -> None:
    for operation in operations:
        stack.callback(_restore, operation, operation.fp32_precision)
        operation.fp32_precision = precision


def _restore(operation: Any, precision: str) -> None:
    """torch reports an inherited value as the operation's own, so inheriting is tried first."""
    operation.fp32_precision = "none"
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision
