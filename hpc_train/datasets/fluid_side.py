"""Deciding, once for a set, on which side of its distance or mask the fluid is."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import numpy as np

from hpc_train.datasets.layout import Layout
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.shot_file import Shot, ShotFile
from hpc_train.datasets.solids import velocity_names
from hpc_train.datasets.walls import DISTANCE, StoredWalls, Walls, read_stored, with_velocity
from hpc_train.distributed.console import say
from hpc_train.geometry.grids import Array
from hpc_train.util.errors import InputError

_VOTERS, _MOST_READ = 5, 20  # Shots with walls, and shots in all.
_INSIDE = (
    "If the run's side is the wrong one, it has learnt the inside of the solids: train a new one. "
    "`hpc-train check DATA --plot FILE.png` shows the sides."
)


@dataclass(frozen=True)
class _Verdict:
    """Of a set's first shots."""

    shot: Shot
    stored: StoredWalls  # That shot's.
    shown: int  # The side that the flows seem to be on, or 0.
    is_proven: bool

    @property
    def side(self) -> int:
        """0 where the user must say."""
        stated, usual = self.stored.stated, self.stored.usual
        if stated:
            return 0 if self.shown == -stated else stated
        if usual and self.shown != -usual:
            return usual
        return self.shown if self.is_proven or not usual else 0

    def refusal(self) -> InputError:
        return InputError(f"{self.shot}: {self.stored.dispute(self.shown)}.")

    def where(self, side: int) -> str:
        words = ("lower", "higher") if self.stored.is_mask else ("negative", "positive")
        return f"where {self.stored.name} is {words[side > 0]}"


def with_fluid_side(
    layout: Layout, shots: Sequence[Shot], trained: Layout | None, *, is_other_data: bool
) -> tuple[Layout, list[str]]:
    """Also returns warnings. A stored run, whose layout is `trained`, keeps its data's reading."""
    if not layout.masked or not (verdict := _judge(layout, shots)):
        return layout, []
    layout = replace(layout, walls=verdict.stored.kind)
    if layout.side_is_given:
        where = verdict.where(layout.fluid_side)
        text = f"fluid_side puts the fluid {where}, but nothing moves there in {verdict.shot}."
        return layout, [text] if verdict.is_proven and verdict.shown != layout.fluid_side else []
    if trained and trained.walls in ("", layout.walls) and verdict.side != trained.fluid_side:
        past = f"This run was trained with the fluid {verdict.where(trained.fluid_side)}"
        kept = replace(layout, fluid_side=trained.fluid_side, side_is_given=True)
        if not verdict.side and (not is_other_data or verdict.shown == trained.fluid_side):
            say(f"Note: {past}, and goes on reading so.")
            return kept, []
        if not is_other_data:
            now = f"A new run takes the fluid to be {verdict.where(verdict.side)}"
            return kept, [f"{past}, and goes on reading its data so. {now}. {_INSIDE}"]
        if verdict.side and _is_guessed(trained) and not verdict.stored.is_mask:
            now = f"These shots are read with the fluid {verdict.where(verdict.side)}"
            doubt = f"{now}, and the run's own were reversed on a guess. {_INSIDE}"
            return replace(layout, fluid_side=verdict.side), [doubt]
    if not verdict.side:
        raise verdict.refusal()
    return replace(layout, fluid_side=verdict.side), []


def with_side_for_prediction(layout: Layout, shots: Sequence[Shot], trained: Layout) -> Layout:
    """Where shots to predict do not settle their side, they are stored as the run's own were."""
    if not layout.masked or not (verdict := _judge(layout, shots)):
        return layout
    stored = verdict.stored
    layout = replace(layout, walls=stored.kind)
    if layout.side_is_given:
        return layout
    is_like_run = trained.walls in ("", stored.kind) and not stored.stated
    is_run_unusual = trained.side_is_given or trained.fluid_side != stored.usual
    if is_like_run and is_run_unusual and not (verdict.shown and verdict.side):
        if trained.fluid_side != stored.usual:
            say(
                f"Warning: {verdict.shot} does not settle which side is fluid, so that is taken to "
                f"be {verdict.where(trained.fluid_side)}, as in the run's data. If it is not, set "
                "fluid_side in a dataset.yaml beside the shots."
            )
        return replace(layout, fluid_side=trained.fluid_side, side_is_given=bool(verdict.shown))
    if not verdict.side:
        raise verdict.refusal()
    if remark := Walls(stored.name, stored.is_mask, verdict.side).remark():
        say(f"Note: in {verdict.shot}, {remark}.")
    return replace(layout, fluid_side=verdict.side)


def warn_of_guessed_side(layout: Layout, solids: Mapping[str, Mapping[str, float]] | None) -> None:
    """Of a stored run. `solids` are its statistics of them, if it has any."""
    if _is_guessed(layout) and (not solids or solids["share"]["mean"] > 0.5):
        say(
            f"Warning: an earlier release judged from {', '.join(layout.targets)} alone that this "
            f"run's fluid is where the stored SDF or mask is lower. {_INSIDE}"
        )


def _is_guessed(trained: Layout) -> bool:
    """Revision 1 reversed a correct SDF where a target was level in most of the fluid."""
    if trained.reading_revision > 1 or trained.fluid_side > 0 or velocity_names(trained.targets):
        return False
    # Once it is resumed, such a run records its walls, and its side as given.
    return trained.walls == DISTANCE or not (trained.walls or trained.side_is_given)


def read_evidence(file: ShotFile, shot: Shot, layout: Layout) -> dict[str, Array]:
    """The targets that a shot has, and its velocity."""
    level = layout.levels - 1 if layout.patched else None
    targets = {
        name: file.read(variable, layout.grid, shot, patched=layout.patched)
        for name in layout.targets
        if (variable := file.find(name, level))
    }
    return with_velocity(file, shot, layout, targets)


def _judge(layout: Layout, shots: Sequence[Shot]) -> _Verdict | None:
    """None if no shot can be read. Their faults show when they are read in full."""
    seen: list[_Verdict] = []
    with closing(Reader(layout)) as reader:
        for shot in shots[:_MOST_READ]:
            with suppress(InputError), reader.opened(shot) as file:
                stored = StoredWalls(file, *read_stored(file, shot, layout, layout.levels - 1))
                fields = read_evidence(file, shot, layout)
                shown = stored.shown_by(fields)
                seen.append(
                    _Verdict(shot, stored, shown, bool(shown) and stored.is_proven(shown, fields))
                )
            if (
                sum(bool(one.shown or np.ptp(one.stored.higher.view("u1"))) for one in seen)
                == _VOTERS
            ):
                break
    if not seen:
        return None
    alike = [one for one in seen if one.stored.kind == seen[0].stored.kind]
    shown = int(np.sign(sum(one.shown for one in alike)))
    agreeing = [one for one in alike if one.shown == shown]
    return max(
        agreeing, key=lambda one: one.is_proven, default=replace(alike[0], shown=0, is_proven=False)
    )
