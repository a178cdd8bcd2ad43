"""Fields on a uniform grid as VTK image data, in the XML or the legacy format.

The values sit on points at the cell centres, so that streamlines and contours work at once.
"""

import base64
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import numpy as np

from hpc_train.geometry.coordinates import Frame
from hpc_train.geometry.grids import Array, Fields, Grid
from hpc_train.util.atomic import atomic_path
from hpc_train.util.version import FORMAT_VERSION


def write_vtk(
    path: Path, frame: Frame, grid: Grid, fields: Fields, numbers: Mapping[str, float]
) -> None:
    """A field is on `grid`; a vector has its x, y and z components on one more axis, the last."""
    flat = 3 - len(grid)
    cells = [*grid[::-1], *[1] * flat]
    origin = " ".join(repr(float(at)) for at in (*frame.origin[::-1], *[0] * flat))
    steps = (*frame.spacing[::-1], *[frame.spacing[-1]] * flat)
    spacing = " ".join(repr(float(step)) for step in steps)
    columns = {name: field.reshape(np.prod(grid), -1) for name, field in fields.items()}
    scalars = {k: np.array([[v]]) for k, v in {**numbers, "format_version": FORMAT_VERSION}.items()}
    pieces = _xml if path.suffix.lower() == ".vti" else _legacy
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        for piece in pieces(cells, origin, spacing, columns, scalars):
            file.write(piece.encode() if isinstance(piece, str) else piece)


def _width(values: Array) -> int:
    """Bytes a value. A float64 field may have an offset that leaves float32 no digits."""
    return 8 if values.dtype == np.float64 and len(values) > 1 else 4


def _xml(
    cells: list[int], origin: str, spacing: str, fields: dict[str, Array], scalars: dict[str, Array]
) -> Iterator[str | bytes]:
    def arrays(named: Fields) -> Iterator[str | bytes]:
        for name, values in named.items():
            width = _width(values)
            content = values.astype(f"<f{width}").tobytes()
            yield (
                f'<DataArray type="Float{8 * width}" Name={quoteattr(name)} '
                f'NumberOfTuples="{len(values)}" NumberOfComponents="{values.shape[1]}" '
                'format="binary">'
            )
            yield base64.b64encode(struct.pack("<Q", len(content)) + content)
            yield "</DataArray>\n"

    extent = " ".join(f"0 {count - 1}" for count in cells)
    vector = next((name for name, values in fields.items() if values.shape[1] == 3), None)
    yield (
        '<?xml version="1.0"?>\n'
        '<VTKFile type="ImageData" version="1.0" byte_order="LittleEndian" header_type="UInt64">\n'
        f'<ImageData WholeExtent="{extent}" Origin="{origin}" Spacing="{spacing}">\n<FieldData>\n'
    )
    yield from arrays(scalars)
    active = f" Vectors={quoteattr(vector)}" if vector else ""
    yield f'</FieldData>\n<Piece Extent="{extent}">\n<PointData{active}>\n'
    yield from arrays(fields)
    yield "</PointData>\n</Piece>\n</ImageData>\n</VTKFile>\n"


def _legacy(
    cells: list[int], origin: str, spacing: str, fields: dict[str, Array], scalars: dict[str, Array]
) -> Iterator[str | bytes]:
    def arrays(named: Fields) -> Iterator[str | bytes]:
        yield f"FIELD FieldData {len(named)}\n"
        for name, values in named.items():
            width = _width(values)
            kind = "double" if width == 8 else "float"
            yield f"{quote(name)} {values.shape[1]} {len(values)} {kind}\n"
            yield values.astype(f">f{width}").tobytes() + b"\n"

    yield "# vtk DataFile Version 3.0\nhpc-train predict\nBINARY\nDATASET STRUCTURED_POINTS\n"
    yield from arrays(scalars)
    yield (
        f"DIMENSIONS {' '.join(map(str, cells))}\nORIGIN {origin}\nSPACING {spacing}\n"
        f"POINT_DATA {np.prod(cells)}\n"
    )
    yield from arrays(fields)
