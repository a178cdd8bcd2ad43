"""`ensemble.json`: an ensemble's members, and the calibration of their spread."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import NormalDist
from typing import Any

from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import best_weights, read_status
from hpc_train.runfiles.stored import read_record, to_stored, write_record
from hpc_train.util.errors import InputError

NOMINAL = 0.9  # The calibration makes the interval of this coverage exact.
COVERAGES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, NOMINAL, 0.95, 0.99)
FILE_NAME = "ensemble.json"


@dataclass(frozen=True)
class Ensemble:
    members: dict[str, str]  # By folder: the weights that were calibrated.
    scales: dict[str, float]  # By target: `{target}_std` over the members' standard deviation.
    scores: dict[str, float] = field(default_factory=dict)
    coverages: dict[str, list[float]] = field(default_factory=dict)  # By split, at `COVERAGES`.
    # Its estimated error, and each number's interval, over the geometric mean of the members'.
    shrinkage: dict[str, float] = field(default_factory=dict)

    @classmethod
    def read(cls, root: Path) -> "Ensemble":
        if not is_ensemble(root):
            raise InputError(
                f"{root} has no calibrated ensemble yet. Repeat the study's command, so that two "
                "members or more finish."
            )
        return read_record(cls, root / FILE_NAME, "ensemble")

    def write(self, root: Path) -> None:
        write_record(root / FILE_NAME, to_stored(self))

    def folders(self, root: Path) -> list[Path]:
        """The members' runs, if their weights are still those that were calibrated."""
        for name, weights in self.members.items():
            if name in ("", "..") or Path(name).name != name:
                raise InputError(f"{root / FILE_NAME} names '{name}', which is no member's folder.")
            if best_weights(read_status(RunPaths(root / name).status)) != weights:
                raise InputError(
                    f"{root / name} is gone, or has been trained on since the ensemble was "
                    "calibrated. Repeat the study's command."
                )
        return [root / name for name in self.members]


def is_ensemble(folder: Path) -> bool:
    return (folder / FILE_NAME).is_file()


def mean_and_spread(members: Any) -> tuple[Any, Any]:
    """The mean and the sample standard deviation over axis 0, of an array or a tensor."""
    mean = members.mean(0)
    # In two passes: a mean of squares would lose a small spread about a large value.
    variance = ((members - mean) ** 2).sum(0) / (members.shape[0] - 1)
    # The root's gradient is infinite at 0, so where the members agree it is taken at 1 instead.
    agree = variance == 0
    return mean, (variance + agree) ** 0.5 * ~agree


def normal_width(coverage: float) -> float:
    """The standard deviations, to either side, that hold this share of a normal distribution."""
    return NormalDist().inv_cdf((1 + coverage) / 2)
