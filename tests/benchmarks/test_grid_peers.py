import torch
from torch import nn

from jobs.benchmarks.grid_peers import _like_ours


def test_a_peer_wraps_round_the_periodic_axis_only():
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.ReflectionPad2d(3),
        nn.Conv2d(1, 2, 7),
        nn.Conv2d(2, 2, 4, 2, 1),
        nn.Conv2d(2, 2, 3, 2, 1),
        nn.ConvTranspose2d(2, 2, 3, 2, 1, output_padding=1),
        nn.ConvTranspose2d(2, 1, 4, 2, 1),
    )
    given = torch.randn(1, 1, 48, 16)
    before = network(given)
    after = _like_ours(network, (True, False))(given)
    torch.testing.assert_close(after[:, :, 16:32], before[:, :, 16:32])
    torch.testing.assert_close(network(given.roll(4, 2)), after.roll(4, 2))
