import pickle
import shutil

import numpy as np
import pytest

from hpc_train import InputError
from hpc_train.datasets.meshes.reader import read_mesh_shot
from hpc_train.problems.mesh.kept_shots import KeptShots


def test_a_shot_is_read_again_only_when_something_has_changed(balls, tmp_path):
    first, second = sorted((balls / "train").iterdir())[:2]
    path, kept, reads = shutil.copy(first, tmp_path / first.name), KeptShots(), []

    def points(own=kept, settings="usual"):
        return own.get(path, settings, lambda: reads.append(1) or read_mesh_shot(path)).points

    points()[:] = 0
    points()[:] = 0
    np.testing.assert_array_equal(points(), read_mesh_shot(first).points)
    assert len(reads) == 1
    points(pickle.loads(pickle.dumps(kept)))
    assert len(reads) == 2
    shutil.copy2(second, path)
    np.testing.assert_array_equal(points(), read_mesh_shot(second).points)
    points(settings="other")
    assert len(reads) == 4
    path.unlink()
    with pytest.raises(InputError, match=first.name):
        points()
