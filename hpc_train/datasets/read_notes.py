"""What the reader made of shots that are not stored as usual, for the user to see."""

from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.walls import Walls


class Remarks:
    def __init__(self) -> None:
        self._made: dict[str, tuple[int, str]] = {}  # How often, and of which shot first.

    def add(self, shot: Shot, walls: Walls | None, *, has_other_spacing: bool = False) -> None:
        if walls and (text := walls.remark()):
            self._count(f"Note: {text}", 1, str(shot))
        if has_other_spacing:
            text = (
                "Warning: a model cannot see that shots have other cell sizes than the first ones"
            )
            self._count(text, 1, str(shot))

    def merge(self, other: "Remarks") -> None:
        for text, (count, shot) in other._made.items():
            self._count(text, count, shot)

    def lines(self) -> list[str]:
        return [
            f"{text} (shots: {count}; the first is {shot})."
            for text, (count, shot) in self._made.items()
        ]

    def _count(self, text: str, count: int, shot: str) -> None:
        before, first = self._made.get(text, (0, shot))
        self._made[text] = before + count, first
