"""Which GPU kernels the training passes may use: TF32 ones, or only deterministic ones."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch.backends import cudnn
from torch.nn.attention import SDPBackend, sdpa_kernel

from hpc_train.util.float32 import float32_precision


@dataclass(frozen=True)
class KernelChoice:
    tf32: bool
    deterministic: bool

    @contextmanager
    def chosen(self) -> Iterator[None]:
        """Apply the choice to forward and backward passes. Optimisers and scores need true float32.

        torch's switches are global, so they also apply to the thread that runs the backward pass.
        """
        already = torch.are_deterministic_algorithms_enabled()
        exact = self.deterministic or already
        with ExitStack() as stack:
            for switch, value in (("benchmark", not exact), ("deterministic", exact)):
                stack.callback(setattr, cudnn, switch, getattr(cudnn, switch))
                setattr(cudnn, switch, value)
            if exact and not already:
                os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
                # Otherwise interpolation and padding also add up their gradients in any order.
                torch.use_deterministic_algorithms(True, warn_only=True)
                stack.callback(torch.use_deterministic_algorithms, False)
            if exact:  # Fused attention would only warn that its backward pass is not repeatable.
                stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            stack.enter_context(float32_precision(torch.device("cuda"), tf32=self.tf32))
            yield
