"""The shots that a model's weights were trained on, in its own run and in those it started from."""

import json
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpc_train.datasets.checksum import checksum
from hpc_train.datasets.files.unpacking import keeping_slabs
from hpc_train.datasets.layout import Layout, derived_levels
from hpc_train.datasets.reader import Reader
from hpc_train.datasets.resplit import Seen, Splits, sparing_trained
from hpc_train.datasets.shot_file import Shot
from hpc_train.distributed.console import say
from hpc_train.runfiles.stored import from_stored
from hpc_train.training.checkpoint import Checkpoint, load_checkpoint
from hpc_train.util.errors import InputError
from hpc_train.util.stall_guard import report_progress

LINEAGE = "lineage"  # In a checkpoint: a `Record` of each run that this one descends from.

# Of one run: its `run` folder, its `layout`, and as JSON the checksum of each of its `shots`.
Record = dict[str, Any]


def records_of(saved: Checkpoint) -> list[Record]:
    """The record of the checkpoint's own run, and those of the runs that it descends from."""
    if "layout" not in saved.entries:  # A run of another kind of problem.
        return []
    shots = json.dumps({key: entry[0] for key, entry in json.loads(saved.entries["shots"]).items()})
    own = {"run": str(saved.options["run_dir"]), "layout": saved.entries["layout"], "shots": shots}
    return [own, *saved.entries.get(LINEAGE, ())]


def records_of_sources(sources: Sequence[str]) -> list[Record]:
    """A source that cannot be read is refused later, when its weights are loaded."""
    records: list[Record] = []
    wanted = list(sources)
    for source in wanted:
        place = Path(source if Path(source).exists() else source.rpartition(":")[0] or source)
        try:
            saved = load_checkpoint(place)
        except InputError:
            if source not in sources:
                say(f"Warning: the weights descend from {source}, whose shots cannot be looked up.")
            continue
        records += [record for record in records_of(saved) if record not in records]
        if LINEAGE not in saved.entries:  # Older checkpoints only name their sources.
            wanted += [name for name in saved.options.get("init_from") or () if name not in wanted]
    return records


class TrainedShots:
    """Recognises the training shots of earlier runs among shots that are stored as in `layout`."""

    def __init__(self, records: Sequence[Record], layout: Layout) -> None:
        self._layout = layout
        self._by_name: dict[str, str] = {}
        # A checksum depends on how a run read the shot, so there is one table for each such layout.
        self._by_checksum: dict[Layout, dict[str, str]] = {}
        for record in records:
            shots: dict[str, str] = json.loads(record["shots"])
            reading = _as_read_by(from_stored(Layout, record["layout"], record["run"]), layout)
            held_out = {key.partition("/")[2] for key in shots if not key.startswith("train/")}
            for key in (key for key in shots if key.startswith("train/")):
                name, text = key.removeprefix("train/"), f"{key} of {record['run']}"
                if name not in held_out:  # Split folders may each count from 0.
                    self._by_name.setdefault(name, text)
                if reading:
                    self._by_checksum.setdefault(reading, {}).setdefault(shots[key], text)
        self._readers = {reading: Reader(reading) for reading in self._by_checksum}
        self._duplicates: dict[Shot, str | None] = {}

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()

    def kept_in_training(self, shots: Splits, seed: int | None) -> Splits:
        """The splits, after trained shots in validation and test are swapped for untrained ones."""
        with closing(Reader(self._layout)) as reader:

            def can_score(shot: Shot) -> bool:
                if not self._layout.unlabelled:
                    return True
                with reader.opened(shot) as file:
                    return reader.holds_flow(file, replace(shot, flow="optional"))

            swapped = sparing_trained(shots, self._seen, can_score, seed)
        if moved := len(set(swapped.get("train", ())) - set(shots.get("train", ()))):
            say(f"Shots kept in training, since the init_from runs trained on them: {moved}.")
        for split, own in shots.items():
            if (left := len(swapped.get(split, ()))) < len(own):
                say(
                    f"Warning: the {split} split has {left} shots instead of {len(own)}, since the "
                    "init_from runs trained on all the others. Add new cases to fill it."
                )
        return swapped

    def _seen(self, shot: Shot) -> Seen:
        with keeping_slabs():
            if self._duplicate_of(shot):
                return Seen.BY_VALUES
        return Seen.BY_NAME if shot.name in self._by_name else Seen.NEVER

    def warn(self, shots: Splits, checksums: Mapping[str, str], *, names: bool) -> None:
        """Warn of trained shots in validation and test. Known `checksums` are by `split/name`."""
        for split, own in shots.items():
            if split == "train":
                continue
            found = {
                shot: self._duplicate_of(shot, checksums.get(f"{split}/{shot.name}"))
                for shot in own
            }
            if same := [shot for shot in own if found[shot]]:
                say(
                    f"Warning: the weights were trained on {len(same)} of the {len(own)} {split} "
                    f"shots, so the {split} scores are too good. {same[0]} has the values of "
                    f"{found[same[0]]}."
                )
            same_name = [shot for shot in own if shot.name in self._by_name and not found[shot]]
            if names and same_name:
                say(
                    f"Warning: {len(same_name)} of the {len(own)} {split} shots have the name of a "
                    f"shot that the weights were trained on, such as "
                    f"{self._by_name[same_name[0].name]}, and other values. If they are the same "
                    f"cases, the {split} scores are too good."
                )

    def _duplicate_of(self, shot: Shot, known: str | None = None) -> str | None:
        """The training shot with the same values, if any."""
        if shot not in self._duplicates:
            self._duplicates[shot] = None
            for reading, table in self._by_checksum.items():
                with suppress(InputError):  # It may lack a field that the earlier run had.
                    value = known if reading == self._layout else None
                    if match := table.get(value or checksum(self._readers[reading].read(shot))):
                        self._duplicates[shot] = match
                        break
            report_progress()
        return self._duplicates[shot]


def _as_read_by(run: Layout, stored: Layout) -> Layout | None:
    """How to read shots so that they give the run's checksums. None if they cannot."""
    levels = run.levels
    if run.marks_coarse and run.grid != stored.grid:  # It may have had such shots as coarse ones.
        levels = stored.levels if stored.patched else derived_levels(stored.grid)
    elif run.grid != stored.grid or (stored.patched and run.levels != stored.levels):
        return None
    rename = [pair for pair in run.rename if pair[1] not in stored.given + stored.targets]
    return replace(
        stored,
        inputs=run.inputs,
        targets=run.targets,
        numbers=run.numbers,
        levels=levels,
        masked=run.masked,
        offsets=run.offsets,
        periodic=run.periodic,
        reading_revision=run.reading_revision,
        rename=tuple((dict(rename) | dict(stored.rename)).items()),
    )
