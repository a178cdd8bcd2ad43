"""What the reader made of shots that are not stored as usual, for the user to see."""

from hpc_train.data.shot_file import Shot
from hpc_train.data.walls import Walls


class Remarks:
    def __init__(self) -> None:
        self._made: dict[str, tuple[int, str]] = {}  # How often, and of which shot first.

    def add(self, shot: Shot, walls: Walls | None) -> None:
        if walls and walls.is_mask:
            fluid = "higher" if walls.side > 0 else "lower"
            text = f"{walls.name} is a mask with fluid where it is {fluid}; SDF is derived from it"
            self._count(text, 1, str(shot))
        elif walls and walls.side < 0:
            text = f"{walls.name} is negative in the fluid, so its sign is reversed"
            self._count(text, 1, str(shot))

    def merge(self, other: "Remarks") -> None:
        for text, (count, shot) in other._made.items():
            self._count(text, count, shot)

    def lines(self) -> list[str]:
        return [
            f"Note: {text} (shots: {count}; the first is {shot})."
            for text, (count, shot) in self._made.items()
        ]

    def _count(self, text: str, count: int, shot: str) -> None:
        before, first = self._made.get(text, (0, shot))
        self._made[text] = before + count, first
