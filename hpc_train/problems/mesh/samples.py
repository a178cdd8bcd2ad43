"""The samples of a split: points and faces that are drawn from its cases."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from hpc_train.datasets.loader import Batch, Drawn
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.cases import Case
from hpc_train.problems.mesh.encoding import Encoding
from hpc_train.problems.mesh.summary import ShotSummary

# During training, a held-out case is scored on at most so many points and faces. `infer` uses all.
SCORED_ROWS = 16384
_MOST_DRAWS = 64


@dataclass(frozen=True)
class SampleSize:
    points: int
    faces: int


class ScoredCases:
    """One sample per case, which is the same in every epoch."""

    def __init__(self, cases: Sequence[Case], encoding: Encoding) -> None:
        self.cases = cases
        self._constants = [constants_of(case.summary, encoding) for case in cases]

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, index: int) -> dict[str, Array]:
        own, random = self.cases[index].summary, np.random.default_rng(0)
        points, faces = (
            np.sort(random.choice(count, min(count, SCORED_ROWS), replace=False))
            for count in (own.points, own.faces)
        )
        return self._sample(index, points, faces)

    def _sample(self, index: int, points: Array, faces: Array) -> dict[str, Array]:
        case = self.cases[index]
        return self._constants[index] | {
            "code": case.code(),
            "points": case.points(points),
            "faces": case.faces(faces),
            "point_weights": weights_of(len(points), case.summary.points),
            "face_weights": weights_of(len(faces), case.summary.faces),
        }


class DrawnCases(ScoredCases, Drawn):
    """An epoch draws from each case several times, for about as many points as a case has.

    A draw depends on the seed, the epoch and its number alone, and so not on the ranks.
    """

    def __init__(self, cases: Sequence[Case], encoding: Encoding, size: SampleSize, seed: int):
        super().__init__(cases, encoding)
        self._size, self._seed = size, seed
        rows = np.mean([case.summary.points + case.summary.faces for case in cases])
        self.draws = int(np.clip(round(rows / max(1, size.points + size.faces)), 1, _MOST_DRAWS))

    def __len__(self) -> int:
        return self.draws * len(self.cases)

    def __getitem__(self, index: int) -> dict[str, Array]:
        return self.draw(index, 0)

    def draw(self, index: int, epoch: int) -> dict[str, Array]:
        random = np.random.default_rng([self._seed, epoch, index])
        index %= len(self.cases)
        own = self.cases[index].summary
        points, faces = (
            np.resize(random.choice(count, min(count, size), replace=False), size)
            for count, size in ((own.points, self._size.points), (own.faces, self._size.faces))
        )
        return self._sample(index, points, faces)


def constants_of(summary: ShotSummary, encoding: Encoding) -> dict[str, Array]:
    scaling, start = encoding.targets, len(summary.means) - len(encoding.layout.targets.scalars)
    return {
        "scalars": scaling.scaled(np.array(summary.means[start:]), start),
        "sizes": scaling.sizes(encoding.layout, summary),
        "known_loads": np.isfinite(scaling.load_units(summary)),
    }


def weights_of(drawn: int, count: int) -> Array:
    """They add up to 1. Rows that only repeat earlier ones, to fill a sample, do not count."""
    weights = np.zeros(drawn, np.float32)
    weights[:count] = 1 / max(1, min(drawn, count))
    return weights


def collate(samples: list[dict[str, Array]]) -> Batch:
    """Shorter samples are filled with rows of the weight 0."""
    batch = {}
    for name in samples[0]:
        own = [sample[name] for sample in samples]
        if all(len(values) == len(own[0]) for values in own):
            batch[name] = torch.from_numpy(np.stack(own))
        else:
            batch[name] = pad_sequence(list(map(torch.from_numpy, own)), batch_first=True)
    return batch
