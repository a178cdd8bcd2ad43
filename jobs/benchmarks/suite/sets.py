"""The data sets of the benchmark. Each is made when a row first needs it."""

import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml
from scipy import ndimage

from hpc_train.datasets.detect_layout import Survey, survey
from hpc_train.datasets.reader import read_shot
from hpc_train.datasets.writer import write_patched
from hpc_train.geometry.domain import DOMAIN
from hpc_train.runs.options import parse_options
from hpc_train.util.errors import InputError
from jobs.benchmarks.suite.setting import PROGRAM, Job, Setting

_MANIFEST = "dataset.yaml"
_RECIPE = ("patch", "levels", "reynolds", "seed", "dim", "shapes")


def ensure_benchmark_set(setting: Setting, *, ours: bool) -> None:
    """`generate` completes a set that was interrupted; a set of the user's is never written to."""
    if ours:
        print(f"Making or checking the benchmark set in {setting.data}.", flush=True)
        recipe = ["--train", 512, "--val", 64, "--test", 64, "--reynolds", 12, "--ranks", 2]
        Job([*PROGRAM, "generate", setting.data, *recipe], setting.folder("generate")).finish()
    elif not all((setting.data / name).is_dir() for name in ("train", "val", "test")):
        raise InputError(f"{setting.data} needs train, val and test folders, as `generate` makes.")


def surveyed(data: Path) -> Survey:
    return survey(parse_options({"data_dir": data}))


def zoomed(setting: Setting, zoom: int, counts: Mapping[str, int]) -> Path:
    """A few of the shots, interpolated to `zoom` times the side."""
    found, folder = surveyed(setting.data), setting.folder(f"zoomed_{zoom}")
    layout = found.layout
    _copy_manifest(setting.data, folder)
    for split, count in counts.items():
        (folder / split).mkdir()
        for number, shot in enumerate(found.shots[split][:count]):
            sample = read_shot(shot, layout)
            fields = (sample["given"][0], *sample[f"targets{layout.levels - 1}"])
            sdf, *targets = (
                ndimage.zoom(f, zoom, order=1, mode="nearest", grid_mode=True) for f in fields
            )
            write_patched(
                folder / split / f"shot{number}.h5",
                sdf,
                dict(zip(layout.targets, targets, strict=True)),
                levels=layout.levels,
                domain=DOMAIN,
                number=number,
                attributes={},
            )
    return folder


def multiplied(setting: Setting, times: int) -> Path:
    """Links to each training shot, so many times over."""
    folder = setting.folder(f"times_{times}")
    (folder / "train").mkdir()
    _copy_manifest(setting.data, folder)
    for name in ("val", "test"):
        shutil.copytree(setting.data / name, folder / name)
    for number, shot in enumerate(sorted((setting.data / "train").glob("*.h5")) * times):
        (folder / "train" / f"copy{number:06}.h5").symlink_to(shot)
    return folder


def finer_test_set(setting: Setting) -> Path:
    """The test geometries, solved again with twice the cells along each side."""
    generator = _manifest(setting.data).get("generator")
    if not generator:
        raise InputError(f"The row finer needs a set from `generate`, unlike {setting.data}.")
    recipe = {name: generator[name] for name in _RECIPE} | {"patch": 2 * generator["patch"]}
    recipe |= {"train": 0, "val": 0, "test": len(surveyed(setting.data).shots["test"])}
    words = [word for name, value in recipe.items() for word in (f"--{name}", value)]
    folder = setting.out / "finer"
    Job([*PROGRAM, "generate", folder, *words, "--ranks", 2], setting.folder("generate")).finish()
    return folder


def mesh_set(setting: Setting) -> Path:
    """By default, the tutorial's airfoils, which OpenFOAM solves."""

    def make(folder: Path) -> None:
        cases, log = setting.out / "openfoam_airfoils", setting.folder("make_study")
        study = [sys.executable, "jobs/openfoam/make_study.py", "airfoil", cases, "--workers", 2]
        Job(study, log).finish()
        kind = ["--format", "openfoam", "--parameters", cases / "parameters.csv"]
        Job([*PROGRAM, "import", cases, folder, *kind], log).finish()

    return setting.meshes or _made_once(setting.out / "meshes", make)


def trajectories(setting: Setting) -> Path:
    def make(folder: Path) -> None:
        command = [sys.executable, "-m", "jobs.benchmarks.navier_stokes_set", folder]
        Job(command, setting.folder("navier_stokes_set")).finish()

    return setting.trajectories or _made_once(setting.out / "trajectories", make)


def _made_once(folder: Path, make: Callable[[Path], None]) -> Path:
    """The folder gets its name only when it is complete."""
    if not folder.exists():
        print(f"Making the set in {folder}.", flush=True)
        shutil.rmtree(partial := folder.with_suffix(".partial"), ignore_errors=True)
        make(partial)
        partial.rename(folder)
    return folder


def _manifest(data: Path) -> dict[str, Any]:
    path = data / _MANIFEST
    return yaml.safe_load(path.read_text()) if path.exists() else {}


def _copy_manifest(data: Path, folder: Path) -> None:
    """The new set has the same symmetries, but `generate` did not make it."""
    if kept := {name: value for name, value in _manifest(data).items() if name != "generator"}:
        (folder / _MANIFEST).write_text(yaml.safe_dump(kept))
