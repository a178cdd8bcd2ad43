"""Network revisions 1 and 2, kept so that the runs trained with them still resume and predict."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from hpc_train.models.blocks import Architecture, Residual


class _Revision1Residual(Residual):
    def _hidden(self, features: Tensor) -> Tensor:
        bounded = features * torch.rsqrt(1 + features.square().mean(1, keepdim=True))
        hidden: Tensor = functional.gelu(self.first(features)) * (1 + self.gate(bounded))
        return hidden


class _Revision2Residual(Residual):
    def _hidden(self, features: Tensor) -> Tensor:
        hidden = functional.silu(self.first(features))
        return torch.addcmul(hidden, hidden, functional.hardtanh(self.gate(features), -2, 2))


OLD_REVISIONS = {
    1: Architecture(_Revision1Residual, large_side=math.inf, pointwise_enhancers=False),
    2: Architecture(_Revision2Residual, deep_generator=False),
}
