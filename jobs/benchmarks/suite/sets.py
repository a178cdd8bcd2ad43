"""The benchmark set, and larger ones made from it to measure time and memory."""

import shutil
from pathlib import Path

from scipy import ndimage

from hpc_train.datasets.detect_layout import Survey, survey
from hpc_train.datasets.reader import read_shot
from hpc_train.datasets.writer import write_patched
from hpc_train.geometry.domain import DOMAIN
from hpc_train.runs.options import parse_options
from hpc_train.util.errors import InputError
from jobs.benchmarks.suite.setting import PROGRAM, Job, Setting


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


def zoomed(setting: Setting, zoom: int) -> Path:
    """A few of the shots, interpolated to `zoom` times the side."""
    found, folder = surveyed(setting.data), setting.folder(f"zoomed_{zoom}")
    layout = found.layout
    for split, count in (("train", 8), ("validation", 4)):
        (folder / split).mkdir()
        for number, shot in enumerate(found.shots[split][:count]):
            sample = read_shot(shot, layout)
            fields = (sample["given"][0], *sample[f"targets{layout.levels - 1}"])
            sdf, *targets = (ndimage.zoom(field, zoom, order=1) for field in fields)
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
    for name in ("val", "test"):
        shutil.copytree(setting.data / name, folder / name)
    for number, shot in enumerate(sorted((setting.data / "train").glob("*.h5")) * times):
        (folder / "train" / f"copy{number:06}.h5").symlink_to(shot)
    return folder
