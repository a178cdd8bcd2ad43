"""Deciding, once for a set, on which side of its distance or mask the fluid is."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import numpy as np

from hpc_train.datasets.layout import Layout
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.shot_file import Shot
from hpc_train.datasets.walls import StoredWalls, read_evidence, read_stored, velocity_names
from hpc_train.distributed.console import say
from hpc_train.util.errors import InputError

_SHOTS_WITH_WALLS, _MOST_READ = 5, 20  # Reading stops at either count.
_WRONG_SIDE_ADVICE = (
    "If the run's side is the wrong one, it has learnt the inside of the solids: train a new one. "
    "`hpc-train check DATA --plot FILE.png` shows the sides."
)


@dataclass(frozen=True)
class _SideEvidence:
    """What a set's first shots show of its fluid side."""

    shot: Shot
    stored: StoredWalls  # The walls of that shot.
    shown: int  # The side that the flows seem to be on, or 0.
    is_proven: bool

    @property
    def side(self) -> int:
        """The side to use, or 0 if the user must say."""
        stated, usual = self.stored.stated_side, self.stored.usual_side
        if stated:
            return 0 if self.shown == -stated else stated
        if usual and self.shown != -usual:
            return usual
        return self.shown if self.is_proven or not usual else 0

    def refusal(self) -> InputError:
        return InputError(f"{self.shot}: {self.stored.refusal_text(self.shown)}.")

    def where(self, side: int) -> str:
        return self.stored.with_side(side).where


def with_fluid_side(
    layout: Layout, shots: Sequence[Shot], trained: Layout | None, *, is_other_data: bool
) -> tuple[Layout, list[str]]:
    """The layout with its side, and warnings. A stored run (`trained`) keeps its own side."""
    if not layout.masked or not (evidence := _read_first_shots(layout, shots)):
        return layout, []
    layout = replace(layout, walls=evidence.stored.kind)
    if layout.side_is_given:
        where = evidence.where(layout.fluid_side)
        text = f"fluid_side puts the fluid {where}, but nothing moves there in {evidence.shot}."
        return layout, [text] if evidence.is_proven and evidence.shown != layout.fluid_side else []
    if trained and trained.walls in ("", layout.walls) and evidence.side != trained.fluid_side:
        past = f"This run was trained with the fluid {evidence.where(trained.fluid_side)}"
        kept = replace(layout, fluid_side=trained.fluid_side, side_is_given=True)
        if not evidence.side and (not is_other_data or evidence.shown == trained.fluid_side):
            say(f"Note: {past}, and goes on reading so.")
            return kept, []
        if not is_other_data:
            now = f"A new run takes the fluid to be {evidence.where(evidence.side)}"
            return kept, [f"{past}, and goes on reading its data so. {now}. {_WRONG_SIDE_ADVICE}"]
        if evidence.side and _is_guessed(trained) and not evidence.stored.is_mask:
            now = f"These shots are read with the fluid {evidence.where(evidence.side)}"
            doubt = f"{now}, and the run's own were reversed on a guess. {_WRONG_SIDE_ADVICE}"
            return replace(layout, fluid_side=evidence.side), [doubt]
    if not evidence.side:
        raise evidence.refusal()
    return replace(layout, fluid_side=evidence.side), []


def with_side_for_prediction(layout: Layout, shots: Sequence[Shot], trained: Layout) -> Layout:
    """Shots that do not show their side are taken to be stored like the run's own."""
    if not layout.masked or not (evidence := _read_first_shots(layout, shots)):
        return layout
    stored = evidence.stored
    layout = replace(layout, walls=stored.kind)
    if layout.side_is_given:
        return layout
    is_like_run = trained.walls in ("", stored.kind) and not stored.stated_side
    is_run_unusual = trained.side_is_given or trained.fluid_side != stored.usual_side
    if is_like_run and is_run_unusual and not (evidence.shown and evidence.side):
        if trained.fluid_side != stored.usual_side:
            say(
                f"Warning: {evidence.shot} does not show which side is fluid, so that is taken to "
                f"be {evidence.where(trained.fluid_side)}, as in the run's data. If it is not, set "
                "fluid_side in a dataset.yaml beside the shots."
            )
        return replace(layout, fluid_side=trained.fluid_side, side_is_given=bool(evidence.shown))
    if not evidence.side:
        raise evidence.refusal()
    if note := stored.with_side(evidence.side).note():
        say(f"Note: in {evidence.shot}, {note}.")
    return replace(layout, fluid_side=evidence.side)


def warn_of_guessed_side(layout: Layout, solids: Mapping[str, Mapping[str, float]] | None) -> None:
    """Warn of a stored run whose side may be wrong. `solids` is `Statistics.solids`."""
    if _is_guessed(layout) and (not solids or solids["share"]["mean"] > 0.5):
        say(
            f"Warning: an earlier release judged from {', '.join(layout.targets)} alone that this "
            f"run's fluid is where the stored SDF or mask is lower. {_WRONG_SIDE_ADVICE}"
        )


def _is_guessed(trained: Layout) -> bool:
    """Revision 1 reversed a correct SDF where a target was level in most of the fluid."""
    if trained.reading_revision > 1 or trained.fluid_side > 0 or velocity_names(*trained.targets):
        return False
    # Once it is resumed, such a run records its walls, and its side as given.
    return trained.walls == "distance" or not (trained.walls or trained.side_is_given)


def _read_first_shots(layout: Layout, shots: Sequence[Shot]) -> _SideEvidence | None:
    """None if no shot can be read. Their faults show when they are read in full."""
    seen, with_walls = [], 0
    with closing(Reader(layout)) as reader:
        for shot in shots[:_MOST_READ]:
            with suppress(InputError), reader.opened(shot) as file:
                stored = StoredWalls(file, *read_stored(file, shot, layout, layout.levels - 1))
                fields = read_evidence(file, shot, layout)
                shown = stored.shown_by(fields)
                is_proven = bool(shown) and stored.is_proven(shown, fields)
                seen.append(_SideEvidence(shot, stored, shown, is_proven))
                with_walls += bool(shown or 0 < stored.higher.sum() < stored.higher.size)
            if with_walls == _SHOTS_WITH_WALLS:
                break
    if not seen:
        return None
    alike = [one for one in seen if one.stored.kind == seen[0].stored.kind]
    shown = int(np.sign(sum(one.shown for one in alike)))
    agreeing = [one for one in alike if one.shown == shown]
    undecided = replace(alike[0], shown=0, is_proven=False)
    return max(agreeing, key=lambda one: one.is_proven, default=undecided)
