"""Checking, drawing and previewing a data set of flows. None of this waits for torch to load."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hpc_train.datasets import detect_layout
from hpc_train.datasets.check import check, describe, notes
from hpc_train.datasets.checksum import checksum
from hpc_train.datasets.layout import Layout
from hpc_train.datasets.offsets import with_offsets
from hpc_train.datasets.reader import read_shot
from hpc_train.datasets.shot_file import Shot
from hpc_train.distributed.console import say
from hpc_train.geometry.grids import periodic_names
from hpc_train.problems.base import CheckRequest, DataPreview
from hpc_train.problems.steady.options import LABEL_FREE, SteadyOptions
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError


def check_set(options: SteadyOptions, request: CheckRequest) -> None:
    try:
        found = detect_layout.survey(options, unlabelled=request.unlabelled)
    except detect_layout.UnreadableSetError as error:
        faults = error.faults
    else:
        found = _with_offsets(found)
        findings = check(found, request.workers)
        say("\n".join(describe(found, findings, request.batch_size)))
        faults = findings.faults
        if request.plot and any(findings.sound.values()):
            _draw(found, request.plot, notes(found, findings), findings.doubted)
    if faults:
        raise InputError("\n  ".join([f"bad shots in {options.data_dir}: {len(faults)}", *faults]))
    if findings.warnings or found.warnings:
        say("Every shot can be read, but see the warnings.")
    else:
        say("Every shot is sound.")


def draw_samples(options: SteadyOptions, picture: Path, captions: Sequence[str]) -> None:
    _draw(_with_offsets(detect_layout.survey(options)), picture, captions)


def preview_set(options: SteadyOptions, earlier_run: Path | None) -> DataPreview:
    """The digest is of the shots' names, and of the values of each split's first shot."""
    trained = None
    if earlier_run and options.score_revision == 1:
        # A study of an earlier release read its data in another way, and its digest rests on that.
        from hpc_train.training.checkpoint import load_checkpoint  # It imports torch.

        trained = load_checkpoint(earlier_run, "newest").read("layout", Layout)
    unlabelled = bool((options.losses or {}).keys() & set(LABEL_FREE))
    found = detect_layout.survey(options, unlabelled=unlabelled, trained=trained)
    detect_layout.require_training_shots(found)
    contents = [
        (split, [shot.name for shot in shots], checksum(read_shot(shots[0], found.layout)))
        for split, shots in found.shots.items()
    ]
    resolved = {"mirror": found.options.given().get("mirror") or "none"}
    if found.layout.periodic:
        resolved["periodic"] = periodic_names(found.layout.periodic)
    return DataPreview(
        splits=list(found.shots),
        digest=hashlib.sha256(ascii(contents).encode()).hexdigest()[:16],
        memory_bytes=len(found.all_shots) * found.layout.sample_bytes(),
        options=resolved,
    )


def _with_offsets(found: detect_layout.Survey) -> detect_layout.Survey:
    """As in a new run, so that float32 keeps the variation of a field such as absolute pressure."""
    return replace(found, layout=with_offsets(found.layout, found.all_shots))


def _draw(
    found: detect_layout.Survey, picture: Path, captions: Sequence[str], first: Sequence[Shot] = ()
) -> None:
    from hpc_train.problems.steady.set_picture import draw_set  # Matplotlib is slow to import.

    make_folder(picture.parent)
    draw_set(picture, found, captions, first)
    say(f"Drew a few shots in {picture}.")
