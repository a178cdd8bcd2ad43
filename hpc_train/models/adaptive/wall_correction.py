"""Learning how the wall acts in the first guess."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from hpc_train.models.adaptive.patches import corners, flat_index
from hpc_train.models.blocks import mark_output, start_at_zero

_WINDOW, _WIDTH = 6, 48
_SIGNALS = 4  # The components of the point's force, and of the mean velocity round it.
_GAIN = 3.0
_SHARPNESS = 8.0  # Of the step that tells solid from fluid.


class WallCorrection(nn.Module):
    """From the distance round each wall point, a slip that grows with the shear there.

    The guess blunts a corner in one way, and the solver's cells in another. That changes the whole
    wake, and is far easier to learn at the corner than there.
    """

    window: Tensor

    def __init__(self, grid: Sequence[int], zoom: int) -> None:
        """The distance has `zoom` cells per side in each cell of the guess's `grid`."""
        super().__init__()
        self._zoom, self._margin = zoom, (_WINDOW - zoom) // 2
        self._sides = [zoom * side + 2 * self._margin for side in grid]
        window = flat_index(corners(zoom + 2 * self._margin, 2), self._sides)
        self.register_buffer("window", window, persistent=False)
        self.first = nn.Linear(2 * len(window), 2 * _WIDTH)
        self.second = nn.Linear(_WIDTH, 2 * _WIDTH)
        self.head = mark_output(start_at_zero(nn.Linear(_WIDTH, 2 * _SIGNALS)))

    def forward(self, distance: Tensor, places: Tensor) -> Tensor:
        """`distance` is in cells of the guess, and `places` are the points' cells there.

        It gives the slip per unit of each signal, on `(batch, axis, signal, point, 1)`.
        """
        padded = functional.pad(distance, [self._margin] * 4, mode="replicate")
        index = self._zoom * flat_index(places, self._sides)[:, :, None] + self.window
        near = padded.flatten(1).gather(1, index.flatten(1)).view_as(index)
        hidden = torch.cat([near.clamp(-2.0, 2.0), torch.tanh(_SHARPNESS * near)], 2)
        for layer in (self.first, self.second):
            values, gates = layer(hidden).chunk(2, 2)
            hidden = functional.layer_norm(values * functional.silu(gates), (_WIDTH,))
        gains: Tensor = _GAIN * self.head(hidden).float()
        return gains.transpose(1, 2).reshape(-1, 2, _SIGNALS, gains.shape[1], 1)
