"""`View`: one trajectory of a prediction file, as pictures in one plane."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from hpc_train.geometry.grids import Array
from hpc_train.problems.painter import Plane
from hpc_train.runfiles.predictions import Predictions
from hpc_train.util.quantities import component_axis

TRUE, PREDICTED = "", "_hat"  # The ends of a variable's name.


@dataclass(frozen=True)
class Curl:
    """The vorticity across a plane, from the two components of the velocity within it."""

    name: str
    horizontal: str
    upright: str
    sign: int  # It is -1 in the plane of x and z, whose normal y points away from the viewer.

    @classmethod
    def among(cls, targets: Sequence[str], plane: Plane) -> Self | None:
        """There is none if a component is missing, or if the vorticity is a target itself."""
        upright, horizontal = plane.axes
        parts: Mapping[str | None, str] = {component_axis(name): name for name in targets[::-1]}
        (normal,) = {*"xyz"} - {upright, horizontal}
        name = "vorticity" if plane.normal is None else f"vorticity_{normal}"
        if name in targets or not {upright, horizontal} <= parts.keys():
            return None
        return cls(name, parts[horizontal], parts[upright], -1 if normal == "y" else 1)


class View(ABC):
    """Its pictures have the shape of `plane.solid`. Their values in solids mean nothing."""

    method = ""  # A sentence on how the pictures are made.

    def __init__(self, files: Predictions, shot: str, plane: Plane, targets: Sequence[str]) -> None:
        self.files, self.shot, self.plane, self.targets = files, shot, plane, list(targets)
        self.curl = Curl.among(self.targets, plane)

    @abstractmethod
    def image(self, variable: str, frame: int = 0) -> Array:
        """Of a variable in the file, such as `u_hat` or `u_mean`."""

    @abstractmethod
    def vorticity(self, curl: Curl, kind: str, frame: int) -> Array: ...

    @abstractmethod
    def course(self, variable: str, pixel: tuple[int, ...]) -> tuple[Array, Array]:
        """The x, y and any z of the stored place in a pixel, and its value in all frames."""

    @property
    def fields(self) -> list[str]:
        """The vorticity comes first, since it shows a flow's motion best."""
        return [self.curl.name, *self.targets] if self.curl else self.targets

    def field(self, name: str, kind: str, frame: int) -> Array:
        """Of one of `fields`."""
        if self.curl and name == self.curl.name:
            return self.vorticity(self.curl, kind, frame)
        return self.image(name + kind, frame)


ViewsOf = Callable[[Predictions, str], Sequence[View]]  # A shot's views, with the best one first.
