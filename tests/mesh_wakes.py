"""Made-up wakes that oscillate behind a circle or a sphere, with known loads."""

from dataclasses import replace

import numpy as np
from mesh_flows import ball_flow

from hpc_train.datasets.meshes.trajectory import new_mesh_trajectory

STEP = 0.5
SMALL = {"model_args": "width=16,depth=1", "sample_points": 16, "sample_faces": 8, "device": "cpu"}
SPEEDS = {"train": (1.0, 1.25, 1.55, 1.9), "val": (1.4,), "test": (1.12, 1.7)}


def strouhal(speed):
    return 0.15 + 0.03 * np.log(speed)


def lift_amplitude(speed):
    """Of Cl, in 2-D."""
    return np.pi * (0.3 + 0.2 * np.log(speed))


def mean_drag(speed, radius=0.5):
    return np.pi + 0.1 * np.pi / (speed * radius)


def wake_frame(time, speed, radius=0.5, **mesh):
    """The fields solve no equation."""
    shot = replace(ball_flow(radius, speed, **mesh), results={})
    phase = 2 * np.pi * strouhal(speed) * speed / (2 * radius) * time + 5 * speed
    size, x = lift_amplitude(speed) / np.pi, shot.points[:, 0]
    fade = np.exp(-0.3 * np.square(shot.points - np.eye(shot.dim)[0]).sum(1))
    shot.point_fields["v"] += size * speed * fade * np.sin(2 * x - phase)
    shot.point_fields["p"] += size * speed**2 * fade * np.cos(2 * x - phase)
    shot.face_fields["p_wall"] += size * speed**2 * shot.wall.normals[:, 1] * np.sin(phase)
    return shot


def write_wake(path, speed, frames=40, change=lambda shot, frame: shot, static=None, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    shots = [change(wake_frame(STEP * n, speed, **settings), n) for n in range(frames)]
    fixed = replace(shots[0], point_fields=static(shots[0]) if static else {}, face_fields={})
    with new_mesh_trajectory(path, replace(fixed, results={}), {}) as add:
        for n, shot in enumerate(shots):
            add(STEP * n, shot)


def wake_set(folder, speeds=SPEEDS, own_meshes=False, **settings):
    for split, values in speeds.items():
        for speed in values:
            own = {"faces": int(20 * speed) + 8, "layers": int(3 * speed) + 5} if own_meshes else {}
            write_wake(folder / split / f"speed{100 * speed:.0f}.nc", speed, **own | settings)
    return folder
