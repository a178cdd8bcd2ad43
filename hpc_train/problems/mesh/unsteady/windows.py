"""Training samples on meshes. They hold coefficients, so their size does not grow with the mesh."""

from collections.abc import Sequence

import numpy as np
import torch

from hpc_train.datasets.shared_reading import ShotReading
from hpc_train.distributed.console import say
from hpc_train.geometry.grids import Array
from hpc_train.problems.mesh.unsteady.blends import Blends, Course
from hpc_train.problems.mesh.unsteady.cases import BY_PLACE, CODE, WALL, collate
from hpc_train.problems.mesh.unsteady.model import Projection, force_of, mode_units
from hpc_train.problems.mesh.unsteady.space import MeshSpace
from hpc_train.problems.rollouts.space import LIVE
from hpc_train.problems.rollouts.store import FrameStore
from hpc_train.problems.rollouts.trajectories import Trajectory
from hpc_train.problems.rollouts.windows import GIVEN, STEPS, TRUTH, TrainingWindows

# A window of coefficients costs so little that a sample has more of them, from its trajectory.
WINDOWS_PER_SAMPLE = 16
# Its `GIVEN` and `TRUTH` are on `(window, time, mode)`. It also has each window's code, and the
# force of each mode on its wall.
WINDOW_CODES, MODE_FORCES = "window_codes", "mode_forces"
# For the detail network: one true frame at some of the places, and that frame's coefficients.
FRAME, FRAME_COEFFICIENTS = "frame", "frame_coefficients"
_POINTS, _FACES = 256, 64  # Of that frame, by default.
_TOWARD_NEIGHBOUR = 4.0  # The noise along the way to a neighbouring case, in units of the usual.
_PLACES_PER_WINDOW = (4000, 600)  # Scoring so many costs as much, without and with the detail.


class ModeWindows(TrainingWindows):
    def __init__(
        self, store: FrameStore, trajectories: Sequence[Trajectory], reading: ShotReading
    ) -> None:
        super().__init__(store, trajectories)
        space = store.space
        assert isinstance(space, MeshSpace)
        self._space, modes = space, space.modes
        projection = Projection(modes, store.scaling)
        found = reading.gathered(
            "Projecting", trajectories, lambda own: self._project(own, projection)
        )
        space.close()
        courses, parameters = [course for course, _ in found], modes.encoding.parameters
        self._blends = Blends(courses, parameters, enabled=bool(space.options.input_noise))
        if self._blends.has_twins():
            say(
                "Warning: some training cases oscillate at different frequencies, but no input "
                "tells them apart, so a new case may take the frequency of one of them. Import "
                "what you varied, such as Re, with --parameters."
            )
        self._forces = [forces for _, forces in found]
        self._units = mode_units(modes)
        space.blended = len(self._blends)
        places = max(own.state_shape[1] for own in store.extents.values())
        self.scoring_cost = 1 + places / _PLACES_PER_WINDOW[not modes.is_exact]

    def draw(self, index: int, epoch: int) -> dict[str, Array]:
        number, start = self._locate(index)
        own, course, pace = self._trajectories[number], self._blends.courses[number], self._pace
        random = np.random.default_rng([self._seed, epoch, index])
        steps = min(self.steps, pace.steps_from(start, own.frames))
        offsets = pace.stride * np.arange(1 - pace.history, self.steps + 1).clip(max=steps)
        others = random.integers(-offsets[0], own.frames - offsets[-1], WINDOWS_PER_SAMPLE - 1)
        last_given = np.append(others, start - pace.stride)
        frames, codes, to_neighbour = self._blends.draw(course, last_given, offsets, random)
        # All given frames get the same noise. Its size varies, so that some starts are almost true.
        noise = random.standard_normal((len(frames), 1, 1 + len(self._units)))
        push = noise[..., 1:] * self._units * random.uniform(0, 1.7, (len(frames), 1, 1))
        push = push + noise[..., :1] * _TOWARD_NEIGHBOUR * to_neighbour[:, : pace.history]
        given = frames[:, : pace.history] + (self._space.options.input_noise or 0) * push
        sample = {
            GIVEN: given.astype(np.float32),
            TRUTH: frames[:, pace.history :].astype(np.float32),
            STEPS: np.array(steps),
            WINDOW_CODES: codes.astype(np.float32),
            MODE_FORCES: self._forces[number],
        }
        if not self._space.modes.is_exact:
            sample |= self._some_places(own, start, random)
            sample[FRAME_COEFFICIENTS] = course.coefficients[start]
        return sample

    def _some_places(
        self, own: Trajectory, frame: int, random: np.random.Generator
    ) -> dict[str, Array]:
        case, state = self._store.window(own.shot, own.first + frame, 1, 1)
        options, (points, faces) = self._space.options, self._space.counts(own.shot)
        sizes = (options.sample_points or _POINTS, options.sample_faces or _FACES)
        on_points, on_faces = (
            random.choice(count, min(count, size), replace=False)
            for count, size in zip((points, faces), sizes, strict=True)
        )
        places = np.concatenate([on_points, points + on_faces])
        sample = {name: case[name].take(places, axis=0) for name in BY_PLACE}
        sample[WALL][:, -1] *= faces / max(1, len(on_faces))
        return sample | {CODE: case[CODE], LIVE: case[LIVE][:, places], FRAME: state[0][:, places]}

    def _project(self, own: Trajectory, projection: Projection) -> tuple[Course, Array]:
        """The trajectory's coefficients, and the modes' forces on `(mode, axis)`."""
        size, modes, parts = self._store.extents[own.shot].frames_per_block, self._space.modes, []
        for first in range(0, own.frames, size):
            count = min(size, own.frames - first)
            case, states = self._store.window(own.shot, own.first + first, count, 1)
            prepared = projection.prepare(collate([case]))
            for state in torch.tensor(states).split(1):
                values = projection.normalised(state, prepared)
                parts.append(projection.coefficients(values, prepared)[0].numpy())
        forces = np.zeros((len(modes.sizes), 0), np.float32)
        if modes.encoding.targets.loads:
            each = (
                projection.values(m, prepared, mean=0.0) for m in torch.eye(len(forces)).split(1)
            )
            forces = torch.cat([force_of(mode, prepared[WALL], modes) for mode in each]).numpy()
        margins = (self._pace.earliest - self._pace.stride, self.steps * self._pace.stride)
        course = Course(np.array(parts), case[CODE], self._space.parameters(own.shot), margins)
        return course, forces
