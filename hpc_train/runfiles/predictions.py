"""Reading the ranks' prediction files, in parts, so that no split need fit in memory."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import netCDF4
import numpy as np
import psutil
from numpy.typing import NDArray

from hpc_train.geometry.coordinates import Frame, unlocated
from hpc_train.runfiles.calibration import BOUNDS
from hpc_train.runfiles.paths import SPLITS, InferencePaths, RunPaths
from hpc_train.runfiles.prediction_writer import BESIDE, KINDS, REFINED, TIME, Variable
from hpc_train.runfiles.status import read_status
from hpc_train.runfiles.stored import from_stored
from hpc_train.util.atomic import check_format
from hpc_train.util.errors import InputError, suggest

if TYPE_CHECKING:
    import xarray as xr

_ORIGIN = ("size", "checkpoint", "data_fingerprint")  # The same in all files of one inference.


class Predictions:
    """One split's files of all ranks. It keeps one of them open after `read`, until `close`.

    `predicted` names what the model predicts, and `targets` those of them whose truth is stored.
    Both are empty in a file of scores alone, and `grid` is empty unless the fields are on one.
    On a grid, `numbers` are the targets of one number, and `fields` the others.
    `ragged` gives the axis of each field on a mesh. `times` are those of a rollout's frames.
    With `on_fault`, a missing or damaged file is reported there and left out.
    """

    def __init__(
        self, paths: InferencePaths, split: str, on_fault: Callable[[str], None] | None = None
    ) -> None:
        self._places: dict[str, tuple[Path, int]] = {}
        self._open: tuple[Path, netCDF4.Dataset] | None = None
        self.files: list[Path] = []
        self.counts: dict[int, int] = {}  # Of samples, by rank.
        others = paths.all_predictions(split) if on_fault else []
        self._describe([paths.predictions(split, 0), *others])
        for rank in range(self.attributes["size"]):
            try:
                self._add(rank, paths.predictions(split, rank))
            except InputError as error:
                if on_fault is None:
                    raise
                on_fault(str(error))
        self.shots = list(self._places)

    def _describe(self, candidates: list[Path]) -> None:
        """From the first file that can be read."""
        for path in candidates:
            try:
                with _opened(path) as file:
                    self.attributes: dict[str, Any] = dict(file.__dict__)
                    names = file.variables
                    self.predicted = [n.removesuffix("_hat") for n in names if _is_hat(file, n)]
                    self.targets = [name for name in self.predicted if name in names]
                    self.precise = [n for n in self.targets if file[n].dtype == np.float64]
                    self.has_spread = any(f"{name}_std" in names for name in self.predicted)
                    on_grid = [n for n in self.targets if file[n].dimensions[-1] == "x"]
                    self.grid: tuple[int, ...] = file[on_grid[0]].shape[1:] if on_grid else ()
                    self.times: NDArray[np.float64] | None = None
                    if "history_frames" in self.attributes:
                        self._describe_rollouts(file)
                    self.numbers: list[str] = []
                    if "frame" in self.attributes:
                        self.numbers = [n for n in self.targets if file[n].ndim == 1]
                    if self.numbers:  # There may be no field to show the grid.
                        self.grid = tuple(file[axis].size for axis in "zyx" if axis in names)
                    self.fields = [name for name in self.targets if name not in self.numbers]
                    self.is_masked = bool(self.grid) and "SDF" in names
                    self.has_refined_patches = REFINED in names
                    counts = file.get_variables_by_attributes(sample_dimension=bool)
                    axes = [(*t, own.sample_dimension) for own in counts for t in ((), (TIME,))]
                    self.ragged = {
                        k: v.dimensions[-1] for k, v in names.items() if v.dimensions in axes
                    }
                break
            except InputError:
                if path is candidates[-1]:
                    raise
        self.fingerprint = str(self.attributes.get("split_fingerprint"))
        self.typical: dict[str, float] = json.loads(self.attributes.get("typical_sizes", "{}"))
        # An error that is listed here is the RMS length of these fields' errors, over its `_scale`.
        self.error_fields: dict[str, list[str]] = json.loads(
            self.attributes.get("error_fields", "{}")
        )
        stored = self.attributes.get("frame")
        self.frame = unlocated((1.0,) * len(self.grid))
        if stored:
            self.frame = from_stored(Frame, json.loads(stored), path)

    def _describe_rollouts(self, file: netCDF4.Dataset) -> None:
        """Only the fields that evolve are targets, and not their means, forces or frequency."""
        self.times, self.grid = file[TIME][:], self.grid[1:]
        self.time_units: str = file[TIME].units
        self.wavenumbers = file["wavenumber"][:] if "wavenumber" in file.variables else np.zeros(0)
        over_time = (name for name in self.targets if TIME in file[name].dimensions)
        self.targets = [name for name in over_time if file[name].dimensions != ("sample", TIME)]

    def _add(self, rank: int, path: Path) -> None:
        with _opened(path) as file:
            if any(file.__dict__.get(name) != self.attributes.get(name) for name in _ORIGIN):
                raise InputError(
                    f"{path} is left from another inference than the other ranks' files. "
                    "`hpc-train infer` writes it again."
                )
            shots = file["shot"][:]
        self._places |= {shot: (path, row) for row, shot in enumerate(shots)}
        self.counts[rank] = len(shots)
        self.files.append(path)

    def read(
        self,
        shot: str,
        name: str,
        frames: slice | int = slice(None),
        where: tuple[slice | int, ...] = (),
    ) -> NDArray[Any]:
        """`frames` chooses among those of a variable that has a time axis.

        `where` chooses cells of a grid, or one point or face of a mesh.
        """
        path, row = self._places[shot]
        with _naming_damage(path):
            if self._open is None or self._open[0] != path:
                self.close()
                self._open = path, netCDF4.Dataset(path)
                self._open[1].set_auto_mask(False)
            file = self._open[1]
            axes = file[name].dimensions
            when = (frames,) if self.times is not None and TIME in axes else ()
            if axes[0] == "sample":
                return np.asarray(file[name][row, *when, *where])
            counts = file[f"{axes[-1]}_count"][: row + 1]
            first = counts[:-1].sum()
            places = first + where[0] if where else slice(first, counts.sum())
            return np.asarray(file[name][*when, places])

    def scores(self) -> dict[str, dict[str, float]]:
        """By shot: the variables that have one value per sample, and are not predictions."""
        kinds = KINDS | BESIDE if self.error_fields else KINDS
        others = {name + kind for name in self.predicted for kind in (*kinds, *BOUNDS)}
        others |= {f"{name}_scale" for name in self.error_fields}
        others |= {f"{axis}_count" for axis in self.ragged.values()}
        return {
            shot: {name: value for name, value in own.items() if name not in others}
            for shot, own in self._numbers.items()
        }

    def column(self, name: str) -> NDArray[np.float64]:
        """A variable that has one value per sample, in the order of `shots`."""
        return np.array([self._numbers[shot].get(name, np.nan) for shot in self.shots], np.float64)

    @cached_property
    def _numbers(self) -> dict[str, dict[str, float]]:
        found = {}
        for path in self.files:
            with _opened(path) as file:
                own = file.variables.items()
                columns = {k: v[:].tolist() for k, v in own if v.dimensions == ("sample",)}
            for row, shot in enumerate(columns.pop("shot")):
                found[shot] = {name: values[row] for name, values in columns.items()}
        return found

    def ragged_variables(self) -> dict[str, Variable]:
        """Those of files on meshes, as one file for all ranks would have them."""
        sizes = {axis: int(self.column(f"{axis}_count").sum()) for axis in {*self.ragged.values()}}
        with _opened(self.files[0]) as file:
            return {
                name: Variable(
                    {axis: sizes[axis] for axis in own.dimensions if axis in sizes},
                    {"long_name": own.long_name, "units": own.units},
                    own.dtype == np.float64,
                    name in self.ragged,
                )
                for name, own in file.variables.items()
                if "units" in own.ncattrs()
            }

    def close(self) -> None:
        if self._open:
            self._open[1].close()
            self._open = None


def find_inference(root: Path, epoch: int | None = None) -> InferencePaths | None:
    """Of `epoch`; by default of the best one, or failing that the latest.

    `root` is a run, an ensemble, or a folder that `infer --out_dir` has filled.
    """
    paths = RunPaths(root)
    found = InferencePaths.found_in(paths.inference) or InferencePaths.found_in(root)
    wanted = read_status(paths.status).get("best_epoch") if epoch is None else epoch
    latest = found[-1] if found and epoch is None else None
    return next((own for own in found if own.epoch == wanted), latest)


def load_predictions(
    run: str | PathLike[str], split: str = "test", *, epoch: int | None = None
) -> "xr.Dataset":
    """A split's truth, predictions and scores from all ranks, along `sample`, sorted by `shot`.

    They are those of `epoch`; by default of the best one, or failing that the latest inferred.
    """
    import xarray as xr

    if split not in SPLITS:
        raise InputError(
            f"The split '{split}' is none of {', '.join(SPLITS)}.{suggest(split, SPLITS)}"
        )
    paths = find_inference(Path(run).expanduser(), epoch)
    if paths is None or not paths.all_predictions(split):
        when = "" if epoch is None else f" of epoch {epoch}"
        raise InputError(
            f"{run} holds no {split} predictions{when}. `hpc-train infer --splits {split}` "
            "writes them."
        )
    own = Predictions(paths, split)
    size = sum(path.stat().st_size for path in own.files)
    if 2 * size > psutil.virtual_memory().available:
        raise InputError(
            f"The {split} predictions take {size / 1e9:.1f} GB, over half of the free memory. "
            f"Open the files in {paths.folder} one by one with xarray.open_dataset."
        )
    ranks = (xr.load_dataset(path, engine="netcdf4") for path in own.files)
    parts = [part for part in ranks if part.sizes["sample"]]
    counts = (own for own in parts[0].values() if "sample_dimension" in own.attrs)
    ragged = [own.attrs["sample_dimension"] for own in counts]
    joined = xr.concat([part.drop_dims(ragged) for part in parts], "sample", "all")
    for axis in ragged:
        names = [name for name in parts[0] if axis in parts[0][name].dims]
        owners = joined["shot"].values.argsort().argsort().repeat(joined[f"{axis}_count"].values)
        fields = xr.concat([part[names] for part in parts], axis)
        joined = joined.assign(fields.isel({axis: owners.argsort(kind="stable")}))
    del joined.attrs["rank"]
    return joined.sortby("shot").set_xindex("shot")


def _is_hat(file: netCDF4.Dataset, name: str) -> bool:
    """A user's metric may also end in `_hat`."""
    return name.endswith("_hat") and getattr(file[name], "long_name", "").startswith("predicted ")


@contextmanager
def _opened(path: Path) -> Iterator[netCDF4.Dataset]:
    with _naming_damage(path), netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        check_format(file.format_version, path)
        yield file


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, KeyError, IndexError, AttributeError):
        fault = "damaged" if path.exists() else "missing"
        raise InputError(f"{path} is {fault}. `hpc-train infer` writes it again.") from None
