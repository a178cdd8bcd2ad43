"""Which of a GPU's kernels the training passes may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch.backends import cudnn
from torch.nn.attention import SDPBackend, sdpa_kernel

from hpc_train.float32 import float32_precision


@dataclass(frozen=True)
class Kernels:
    tf32: bool
    deterministic: bool

    @contextmanager
    def chosen(self) -> Iterator[None]:
        """For forward and backward passes alone: optimisers and scores need true float32.

        torch's switches hold for the process, and so for the thread that runs the backward pass.
        """
        before = cudnn.benchmark, cudnn.deterministic
        already = torch.are_deterministic_algorithms_enabled()
        exact = self.deterministic or already
        cudnn.benchmark, cudnn.deterministic = not exact, exact
        if exact and not already:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            # Interpolation and padding, too, add up their gradients in any order otherwise.
            torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            with (
                float32_precision(torch.device("cuda"), tf32=self.tf32),
                # The fused attention's backward pass would only warn that it is not exact.
                sdpa_kernel(SDPBackend.MATH) if exact else nullcontext(),
            ):
                yield
        finally:
            cudnn.benchmark, cudnn.deterministic = before
            if exact and not already:
                torch.use_deterministic_algorithms(False)
