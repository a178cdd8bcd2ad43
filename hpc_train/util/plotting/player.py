"""What the report's player shows, as its script reads it from the page."""

import base64
import zlib
from dataclasses import asdict, dataclass
from typing import Any, Self

import matplotlib
import numpy as np
from numpy.typing import NDArray

# A pixel holds a colour's number from 1 to this, or 0 for no value. The count is odd, so that the
# middle of a scale has a colour of its own.
LEVELS = 127


@dataclass(frozen=True)
class Film:
    """One panel's frames, on one colour scale."""

    colours: str  # The name of a colour map.
    ticks: list[str]  # The values at the start, the middle and the end of the colour bar.
    frames: int  # A truth may have fewer than the prediction.
    pixels: str

    @classmethod
    def of(cls, values: NDArray[Any], colours: str, low: float, high: float, step: int = 1) -> Self:
        """From values on `(frame, row, column)`. Those beyond the scale get its last colours.

        Only every `step`th colour is used.
        """
        codes = np.zeros(values.shape, np.uint8)
        for own, frame in zip(codes, values, strict=True):
            shares = (frame - low) / (high - low) if high > low else frame * 0 + 0.5
            own[:] = np.nan_to_num(1 + step * np.rint(shares.clip(0, 1) * (LEVELS - 1) / step))
        # The differences between neighbours are small, and so they compress well.
        for axis in (1, 2):
            codes = np.diff(codes, axis=axis, prepend=np.uint8(0))
        packer = zlib.compressobj(strategy=zlib.Z_RLE)
        packed = packer.compress(codes.tobytes()) + packer.flush()
        return cls(colours, _ticks(low, high), len(values), base64.b64encode(packed).decode())


def _ticks(low: float, high: float) -> list[str]:
    """With enough digits to tell the ends apart, also on a large offset."""
    size = max(abs(low), abs(high)) / (high - low) if high > low else 1
    digits = 3 + max(0, int(np.log10(size)))
    return [f"{value:.{digits}g}" for value in (low, (low + high) / 2, high)]


@dataclass(frozen=True)
class PlayedField:
    name: str
    films: list[Film]  # The truth, the prediction and the error.


@dataclass(frozen=True)
class Clip:
    """One trajectory, as seen in one plane. The first row of a frame is its lowest."""

    name: str
    rows: int
    columns: int
    aspect: float  # Height over width.
    captions: list[str]  # For each frame: its step, its time and its error.
    note: str  # The axes, and what is thinned.
    fields: list[PlayedField]

    @property
    def size(self) -> int:
        """About its bytes in the page."""
        return sum(len(film.pixels) for own in self.fields for film in own.films)


@dataclass(frozen=True)
class Player:
    clips: list[Clip]

    def data(self) -> dict[str, Any]:
        names = {film.colours for clip in self.clips for own in clip.fields for film in own.films}
        shares = np.linspace(0, 1, LEVELS)
        palettes = {n: matplotlib.colormaps[n](shares, bytes=True).ravel().tolist() for n in names}
        return {"clips": [asdict(clip) for clip in self.clips], "palettes": palettes}
