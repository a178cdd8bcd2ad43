"""PDEBench's HDF5 files in two and three dimensions.

- Darcy flow: `nu` on [sample, x, y] and `tensor` on [sample, 1, x, y].
- Compressible flow: `density`, `pressure`, `Vx` and so on, on [sample, time, x, y(, z)].
  `t-coordinate` has one entry too many, at its end.
- Shallow water: one group per sample, with `data` on [time, x, y, 1].
- Diffusion-reaction: one group per sample, with `data` on [time, y, x, 2]. It alone has y first.
- Incompressible flow: `velocity` and `particles` on [sample, time, x, y, component], and `force`.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import h5py
import numpy as np

from hpc_train.datasets.shot_file import check_count, check_grid
from hpc_train.geometry.grids import Array
from hpc_train.importers.archives import numbers, open_hdf5
from hpc_train.importers.conventions import from_the_start, through_time
from hpc_train.importers.frames import plan_frames
from hpc_train.importers.settings import Settings
from hpc_train.importers.sources import ImportedShot, Source, SourceError, pick_step

CREDIT = "PDEBench, by Takamoto and others (arXiv:2210.07182)"
SUFFIXES = (".h5", ".hdf5")
_ATTRIBUTES = {"beta": "beta", "M": "M", "Eta": "eta", "Zeta": "zeta"}  # By parameter.
_PARAMETER = re.compile(rf"_({'|'.join(_ATTRIBUTES)})(\d+\.?\d*(?:e[-+]?\d+)?)(?=_|$)")


def read(source: Source, settings: Settings) -> Iterator[ImportedShot]:
    with open_hdf5(source.path) as file:
        if "tensor" in file or "density" in file:
            yield from _stacked(file, source.name, settings)
        elif "velocity" in file:
            yield from _incompressible(file, settings)
        elif len(file) and all(name.isdecimal() for name in file):
            yield from _grouped(file, settings)
        else:
            raise SourceError(
                "it has none of PDEBench's layouts: no `tensor`, `density`, `velocity` or "
                "numbered groups. Check --format."
            )


def _parameters(name: str, file: h5py.File) -> dict[str, Array]:
    """From the file's attributes, or else from its name, as in 2D_DarcyFlow_beta0.1_Train."""
    # Some names leave the decimal point out: KH_M01 is Mach 0.1, and Turb_M05 is Mach 0.5.
    values = {
        symbol: float(re.sub(r"^0(?=\d+$)", "0.", text))
        for symbol, text in _PARAMETER.findall(name)
    }
    for symbol, attribute in _ATTRIBUTES.items():
        if attribute in file.attrs:
            try:
                values[symbol] = float(np.asarray(file.attrs[attribute]).item())
            except (TypeError, ValueError):
                raise SourceError(f"its attribute {attribute} is not one number.") from None
    return {symbol: np.array(value) for symbol, value in values.items()}


def _stacked(file: h5py.File, stem: str, settings: Settings) -> Iterator[ImportedShot]:
    darcy, parameters = "tensor" in file, _parameters(stem, file)
    stored = numbers(file, "tensor" if darcy else "density").shape
    is_single = not darcy and _lacks_sample_axis(file, stored)
    shape = (1, *stored) if is_single else stored
    _check_sample(shape[1:])
    check_count(shape[0])
    axes = "xyz"[: len(shape) - 2]
    names = ["tensor"] if darcy else [*(f"V{axis}" for axis in axes), "pressure", "density"]
    arrays = {"u" if darcy else name: _shaped(file, name, stored) for name in names}
    coefficients = {"nu": _shaped(file, "nu", (shape[0], *shape[2:]))} if darcy else {}
    coordinates = _coordinates(file, "{}-coordinate", shape[2:])

    def state(index: int, time: int) -> dict[str, Array]:
        return {name: v[time if is_single else (index, time)].T for name, v in arrays.items()}

    times = _times(file, "t-coordinate", shape[1])
    periodic = list(axes) if "periodic" in stem.split("_") else []
    for index in range(shape[0]):
        constants = {name: array[index].T for name, array in coefficients.items()} | parameters
        own, more = partial(state, index), {"coordinates": coordinates, "place": (index, shape[0])}
        yield _shot(constants, own, shape[1], times, settings, periodic, **more)


def _lacks_sample_axis(file: h5py.File, shape: tuple[int, ...]) -> bool:
    """Whether the coordinates show that the fields are one run, on [time, x, y(, z)]."""
    lengths = [np.size(file.get(f"{axis}-coordinate", ())) for axis in "xyz"[: len(shape) - 1]]
    return len(lengths) > 1 and tuple(lengths) == shape[1:]


def _incompressible(file: h5py.File, settings: Settings) -> Iterator[ImportedShot]:
    shape = numbers(file, "velocity").shape
    _check_sample(shape[1:-1])
    check_count(shape[0])
    count, steps, *grid = shape[:4]
    velocity = _shaped(file, "velocity", (count, steps, *grid, 2))
    particles = _shaped(file, "particles", (count, steps, *grid, 1))
    force = _shaped(file, "force", (count, *grid, 2))

    def state(index: int, time: int) -> dict[str, Array]:
        u, v = velocity[index, time].T
        return {"u": u, "v": v, "particles": particles[index, time].T[0]}

    # The solver makes room for all frames, and records the last one that it has written.
    latest = int(np.ravel(file.attrs.get("latestIndex", -1))[0])
    written = latest + 1 if 0 <= latest < steps and settings.time_span else steps
    for index in range(count):
        times = _times(file, "t", steps, index)
        constants = dict(zip(("force_x", "force_y"), force[index].T, strict=True))
        yield _shot(
            constants, partial(state, index), written, times, settings, [], place=(index, count)
        )


def _grouped(file: h5py.File, settings: Settings) -> Iterator[ImportedShot]:
    check_count(len(file))

    def state(data: h5py.Dataset, time: int) -> dict[str, Array]:
        if data.shape[-1] == 1:
            return {"h": data[time, ..., 0].T}
        return {"activator": data[time, ..., 0], "inhibitor": data[time, ..., 1]}

    for index, name in enumerate(sorted(file, key=int)):
        data = numbers(file, f"{name}/data")
        _check_sample(data.shape[:-1])
        if (fields := data.shape[-1]) not in (1, 2):
            raise SourceError(f"{name}/data has {fields} fields, where PDEBench has 1 or 2.")
        grid = data.shape[1:-1] if fields == 1 else data.shape[-2:0:-1]
        coordinates, place = _coordinates(file, name + "/grid/{}", grid), (index, len(file))
        own, times = partial(state, data), _times(file, f"{name}/grid/t", len(data))
        yield _shot({}, own, len(data), times, settings, [], coordinates=coordinates, place=place)


def _shot(
    constants: dict[str, Array],
    state: Callable[[int], dict[str, Array]],
    steps: int,
    times: Array | None,
    settings: Settings,
    periodic: list[str],
    **more: Any,
) -> ImportedShot:
    """A run of `steps` steps: as a trajectory, or as the one step that --time picks."""
    if not settings.time_span:
        return from_the_start(constants, state, pick_step(steps, settings), **more)
    stored = np.arange(steps) if times is None else times[:steps]
    plan = plan_frames(stored, settings.time_span, settings.time_step, is_stated=times is not None)
    return through_time(constants, state, plan, periodic=periodic, **more)


def _times(file: h5py.File, name: str, steps: int, index: int = 0) -> Array | None:
    """A sample's times, or None if the file has none that fit its steps."""
    array = file.get(name)
    if not isinstance(array, h5py.Dataset) or array.shape[-1:] not in ((steps,), (steps + 1,)):
        return None
    if array.ndim > 2 or array.dtype.kind not in "fiu" or (array.ndim > 1 and len(array) <= index):
        return None
    return np.asarray(array[index if array.ndim > 1 else ()])


def _check_sample(shape: tuple[int, ...]) -> None:
    """It must be on [time, x, y(, z)]."""
    if len(shape) not in (3, 4):
        raise SourceError(
            f"a sample has the shape {shape}, not (time, x, y) or (time, x, y, z). Only "
            "PDEBench's 2-D and 3-D problems can be imported."
        )
    check_grid(shape[1:])


def _shaped(file: h5py.File, name: str, shape: tuple[int, ...]) -> h5py.Dataset:
    array = numbers(file, name)
    if array.shape != shape:
        raise SourceError(f"{name} has the shape {array.shape}, where {shape} fits the others.")
    return array


def _coordinates(file: h5py.File, pattern: str, grid: tuple[int, ...]) -> dict[str, Array]:
    return {
        axis: _shaped(file, pattern.format(axis), (cells,))[()]
        for axis, cells in zip("xyz", grid, strict=False)
        if pattern.format(axis) in file
    }
