"""Keeping a small set's shots, which a run would otherwise read from disk up to five times."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hpc_train.datasets.meshes.shot import MeshShot
from hpc_train.datasets.staging import stamp

_MOST_BYTES = 2**26
_MOST_ROWS = 50_000  # The time to open a file matters only for small shots.


class KeptShots:
    """Keeps the first shots that fit. Each caller gets a copy of its own, and may change it."""

    def __init__(self) -> None:
        self._kept: dict[Path, tuple[object, bytes]] = {}
        self._free = _MOST_BYTES

    def __reduce__(self) -> tuple[Any, ...]:
        """Other ranks and the loader's workers are sent an empty one."""
        return KeptShots, ()

    def get(self, path: Path, settings: object, read: Callable[[], MeshShot]) -> MeshShot:
        """The file is read again if it has changed, or if the `settings` for reading it have."""
        try:
            version = (stamp(path), settings)
        except OSError:
            return read()  # Its error names the cause.
        kept = self._kept.get(path)
        if kept and kept[0] == version:
            copy: MeshShot = pickle.loads(kept[1])
            return copy
        shot = read()
        if self._free > 0 and len(shot.points) + len(shot.wall) <= _MOST_ROWS:
            packed = pickle.dumps(shot)
            self._kept[path], self._free = (version, packed), self._free - len(packed)
        return shot
