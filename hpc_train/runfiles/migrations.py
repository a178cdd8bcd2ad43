"""Bringing the content of a file from an earlier release up to date.

Each step is one small function, and leaves content that is up to date as it is. They run in order.
"""

from collections.abc import Callable
from typing import Any, Literal

Content = dict[str, Any]
FileKind = Literal[
    "calibration",
    "checkpoint",
    "results",
    "study",
    "member",
    "ensemble",
    "campaign",
    "optimisation",
]


def _checkpoint_revisions(checkpoint: Content) -> None:
    """A checkpoint from before an option was stored is of its first revision."""
    checkpoint["config"].setdefault("network_revision", 1)
    checkpoint["config"].setdefault("score_revision", 1)


def _checkpoint_coordinates(checkpoint: Content) -> None:
    """Without stored coordinates, the grid starts at 0, with the spacing that the SDF shows."""
    if "statistics" in checkpoint and "frame" not in checkpoint:
        spacing = checkpoint["statistics"]["spacing"]
        checkpoint["frame"] = {"origin": [step / 2 for step in spacing], "spacing": spacing}


def _problem_name(content: Content) -> None:
    """There were two kinds of problem before checkpoints and result files named their own."""
    content.setdefault("problem", "custom" if content["config"].get("task") else "steady")


def _study_revisions(study: Content) -> None:
    """Studies began with the second revision of the networks."""
    study["options"].setdefault("network_revision", 2)
    study["options"].setdefault("score_revision", 1)


_STEPS: dict[FileKind, list[Callable[[Content], None]]] = {
    "checkpoint": [_checkpoint_revisions, _checkpoint_coordinates, _problem_name],
    "results": [_problem_name],
    "study": [_study_revisions],
}


def migrate(kind: FileKind, content: Content) -> Content:
    for step in _STEPS.get(kind, ()):
        step(content)
    return content
