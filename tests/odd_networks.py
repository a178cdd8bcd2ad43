"""Networks with the weights and buffers that users' own have, named as `odd_networks:Name`."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Spectral(nn.Module):
    """Complex weights, behind an odd number of real ones and as the last matrix."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.lift = nn.Conv2d(in_channels, 3, 1)
        self.head = nn.Conv2d(3, out_channels, 1)
        self.gain = nn.Conv2d(1, 1, 1, bias=False)
        self.filter = nn.ParameterList([0.2 * torch.randn(3, 3, 4, 4, dtype=torch.cfloat)])
        self.register_buffer("phase", torch.polar(torch.ones(4), torch.rand(4)))

    def forward(self, inputs):
        features = self.lift(inputs)
        modes = torch.fft.rfft2(features)[..., :4, :4] * self.phase
        mixed = torch.einsum("bixy,ioxy->boxy", modes, self.filter[0].conj())
        features = features + torch.fft.irfft2(mixed, features.shape[2:])
        return self.head(nn.functional.gelu(features)) * (1 + self.gain.weight)


class Irregular(nn.Module):
    """Tied, unused, sliced and empty weights, and buffers of every type and layout."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.lift = nn.Conv2d(in_channels, 4, 3, padding=1)
        self.first, self.second = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1)
        self.second.weight = self.first.weight
        self.sliced = nn.Parameter(torch.ones(8)[::2])
        self.empty = nn.Parameter(torch.ones(0))
        self.head = nn.Conv2d(4, out_channels, 1)
        self.unused = nn.Linear(100, 100)  # Nearly all weights, which is not a collapsed start.
        self.register_buffer("running_mean", torch.zeros(4))  # Its other buffers are no statistics.
        self.register_buffer("mask", torch.tensor([True, False, True, True]))
        self.register_buffer("order", torch.randperm(4).to(torch.int16))
        self.register_buffer("rough", torch.rand(4).bfloat16())

    def mix(self, layer, features):
        return features + layer(features).tanh()

    def forward(self, inputs):
        features = self.mix(self.second, self.mix(self.first, self.lift(inputs)))
        factors = (self.sliced * self.mask + self.rough)[self.order.long()]
        return self.head(features * factors[:, None, None])


class Reentrant(Irregular):
    """Its tied weight gets gradients from two backward passes inside the trainer's own."""

    def mix(self, layer, features):
        return checkpoint(super().mix, layer, features, use_reentrant=True)


class Averaging(nn.Conv2d):
    """Its buffers follow the rank's own samples: two are replaced, one changed unseen."""

    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels, 3, padding=1)
        self.register_buffer("seen", torch.tensor(0))
        self.register_buffer("running_mean", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(()))

    def forward(self, inputs):
        if self.training:
            self.seen = self.seen + len(inputs)
            self.running_mean = (self.running_mean + inputs.std()) / 2
            self.mean.data.lerp_(inputs.mean(), 0.5)
        return super().forward(inputs - self.mean)


class Caching(nn.Conv2d):
    """The shape of its buffer follows the rank's batch."""

    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels, 3, padding=1)
        self.register_buffer("last", torch.zeros(2))

    def forward(self, inputs):
        self.last = inputs.flatten(1).mean(1)
        return super().forward(inputs)


class Annotated(nn.Conv2d):
    """Like neuraloperator's models, it adds an entry that is no tensor to its state."""

    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels, 3, padding=1)

    def state_dict(self, **options):
        state = super().state_dict(**options)
        state["_metadata"] = {"non_linearity": nn.functional.gelu}
        return state


class MixedTypes(nn.Conv2d):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels, 1)
        self.gain = nn.Parameter(torch.tensor(1.0, dtype=torch.float64))

    def forward(self, inputs):
        return super().forward(inputs) * self.gain
