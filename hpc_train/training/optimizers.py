"""The optimisers that options can name."""

import torch
from torch import nn

from hpc_train.config.options import Options


def make_optimizer(model: nn.Module, options: Options) -> torch.optim.Optimizer:
    """The stepper sets the learning rate before each update."""
    parameters, decay = model.parameters(), options.weight_decay or 0.0
    if options.optimizer == "sgd":
        return torch.optim.SGD(parameters, momentum=options.beta_1, weight_decay=decay)
    if options.optimizer == "rmsprop":
        return torch.optim.RMSprop(parameters, alpha=options.beta_2, weight_decay=decay)
    kind = torch.optim.AdamW if options.optimizer == "adamw" else torch.optim.Adam
    return kind(parameters, betas=(options.beta_1, options.beta_2), weight_decay=decay, fused=True)
