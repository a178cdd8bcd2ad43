"""A black-and-white picture as a mask."""

import io
import warnings

import numpy as np
from PIL import Image, ImageOps

from hpc_train.geometry.grids import Array

MAX_PIXELS = 2**26
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
# Pixels per cell of the grid: enough to place a wall within a cell, and few enough to be quick.
_PIXELS_PER_CELL, _SIDES = 4, (512, 4096)
_LEAST_CONTRAST = 8  # Of 255; less is a blank page's noise.
_MOST_GREY = 0.25  # The share of pixels that may be far from both tones.
_NO_IMAGE = (
    "it is no whole PNG, JPEG, TIFF or BMP image; other geometry must end in .npy, .h5, .hdf5, "
    ".nc, .csv, .tsv, .dat, .txt"
)


def read_image(content: bytes, cells: int) -> tuple[Array, tuple[int, int]]:
    """The dark pixels, lowest row first and resampled to suit `cells`; and the picture's shape."""
    tones = _tones(_decoded(content))
    low, high = float(tones.min()), float(tones.max())
    if not high > low:
        raise ValueError("it shows no obstacle, being all one colour; draw it in black on white")
    tones -= low
    tones /= high - low
    if np.mean(np.abs(tones - 0.5) < 0.2) > _MOST_GREY:
        raise ValueError("much of it is grey, so it has no clear outline; make it black and white")
    rows, columns = tones.shape
    scale = float(np.clip(_PIXELS_PER_CELL * cells, *_SIDES)) / max(rows, columns)
    size = (max(3, round(columns * scale)), max(3, round(rows * scale)))
    # Resampling before the threshold keeps what an edge's greys say about the wall's place.
    resized = Image.fromarray(tones).resize(size, Image.Resampling.BILINEAR)
    return np.asarray(resized)[::-1] < 0.5, (rows, columns)


def _decoded(content: bytes) -> Image.Image:
    too_large = ValueError(f"it has more than {MAX_PIXELS:,} pixels; scale it down")
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
                raise ValueError("it has several pages; save the one that shows the obstacles")
            return ImageOps.exif_transpose(image) or image
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, EOFError):
        raise ValueError(_NO_IMAGE) from None


def _tones(image: Image.Image) -> Array:
    """Brightness, in any unit. What is transparent is background, whatever its hidden colour."""
    if image.mode.startswith(("I", "F")):
        return np.array(image, np.float32)
    if not image.has_transparency_data:
        grey = np.array(image.convert("L"), np.float32)
        is_noise = np.ptp(grey) < _LEAST_CONTRAST and grey.max() >= _LEAST_CONTRAST
        return np.zeros_like(grey) if is_noise else grey  # Labels such as 0 and 1 are no noise.
    grey, alpha = np.moveaxis(np.array(image.convert("RGBA").convert("LA")), -1, 0)
    shown = grey[alpha > 127]
    if shown.size and np.ptp(shown) < 128 and (alpha <= 127).any():
        return np.asarray(255 - alpha.astype(np.float32))  # A cut-out, of any colour.
    return np.asarray(255 - alpha / np.float32(255) * (255 - grey))
