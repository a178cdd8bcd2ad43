"""Checking samples, and writing them as the shots of one data set."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.config.jobfile import write_yaml
from hpc_train.datasets.find_files import MANIFEST
from hpc_train.datasets.layout import SDF, grid_text
from hpc_train.datasets.writer import write_plain
from hpc_train.distributed.console import say
from hpc_train.importers.common_step import CommonStep
from hpc_train.importers.conventions import REVERSED
from hpc_train.importers.frames import ImportedTrajectory
from hpc_train.importers.sources import ImportedShot, Source, SourceError
from hpc_train.importers.values import make_axes_ascend, prepare_values, write_frames
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError
from hpc_train.util.netcdf import Attribute

AT_REST = "Every target is zero. Remove the shot if its run failed."
_SPACING_TOLERANCE = 0.01
_MOST_NOTES = 20
_READING = ("walls", "fluid_side", "axes")  # The geometry of a new case is read with these too.


def varying(cases: Sequence[Mapping[str, float]]) -> list[str]:
    """The parameters that all cases have, and in which they differ."""
    shared = {n: [own[n] for own in cases] for n in cases[0] if all(n in own for own in cases)}
    return [n for n, own in shared.items() if not np.allclose(own, own[0], rtol=1e-9, atol=1e-14)]


def other_fields_note(fields: Iterable[str], targets: list[str]) -> list[str]:
    """A rollout that lacks a field which drives the flow, such as a temperature, is unsound."""
    if not (others := [name for name in fields if name not in targets]):
        return []
    return [
        f"These fields are stored but are no targets: {', '.join(others)}. If the flow depends on "
        "one, add it to --targets in training."
    ]


class BaseSetWriter:
    """Names the shots of a set, and says their notes and warnings without repeating any."""

    def __init__(self, folder: Path, notes: list[str]) -> None:
        self.count = 0
        self.notes = notes  # Gets the notes and warnings that are printed.
        self._folder = folder
        self._names: dict[str, tuple[str, Path]] = {}
        self._warnings: dict[str, tuple[str, str]] = {}  # By kind: the first shot, and its text.
        self._counts = Counter[str]()  # The shots with each kind of warning.

    def _place(
        self,
        split: str,
        source: Source,
        index: int | None,
        notes: list[str],
        warnings: dict[str, str],
    ) -> tuple[Path, dict[str, Attribute]]:
        """Counts one more shot, and returns its file and attributes."""
        name = self._name(split, source, index)
        for note in notes:
            if note not in self.notes and len(self.notes) < _MOST_NOTES:
                self.notes.append(note)
                say(f"{source.path}: {note}")
                if len(self.notes) == _MOST_NOTES:
                    say("Further notes are not shown.")
        for kind, text in warnings.items():
            self._warn(name, kind, text)
        # A name that is not UTF-8 cannot be an attribute as it is.
        origin = source.path.name.encode(errors="replace").decode()
        attributes: dict[str, Attribute] = {"source": origin}
        if warnings:
            attributes["import_warning"] = " ".join(warnings.values())
        make_folder(folder := self._folder / split)
        self.count += 1
        return folder / f"{name}.h5", attributes

    def _name(self, split: str, source: Source, index: int | None) -> str:
        stem = source.name.encode(errors="replace").decode().replace("\\", "_")
        stem += "" if index is None else f"_{index:06}"
        name = f"shot_{stem}"
        # Results name a shot by its stem alone.
        if name in self._names and self._names[name][0] != split:
            name = f"shot_{split}_{stem}"
        if name in self._names:
            raise SourceError(f"it and {self._names[name][1]} would both be {name}. Rename one.")
        self._names[name] = split, source.path
        return name

    def _warn(self, shot: str, kind: str, text: str) -> None:
        self._warnings.setdefault(kind, (shot, text))
        self._counts[kind] += 1

    def _say_warnings(self) -> None:
        for kind, (shot, text) in self._warnings.items():
            warning = f"Warning: {shot}: {text} (Such shots: {self._counts[kind]} of {self.count}.)"
            self.notes.append(warning)
            say(warning)

    def _warn_of_twins(self, distinct: int) -> None:
        if twins := self.count - distinct:
            say(
                f"Warning: {twins} of the {self.count} shots have the same inputs as another, so "
                "a model cannot tell them apart. Is a parameter missing?"
            )


class SetWriter(BaseSetWriter):
    def __init__(
        self,
        folder: Path,
        notes: list[str],
        options: Mapping[str, str],
        symmetries: Mapping[str, Any] | None = None,
    ) -> None:
        """`symmetries` are training options that hold for every set of the format."""
        super().__init__(folder, notes)
        self._symmetries = dict(symmetries or {})
        self._options = {name: text for name, text in options.items() if name in _READING}
        self._first: tuple[Source, ImportedShot] | None = None
        self._by_inputs: dict[bytes, Source] = {}
        self._doubles: set[str] = set()  # The evolving fields that are stored in float64.
        self._step = CommonStep()
        self._stated: list[dict[str, float]] = []

    def add(self, split: str, source: Source, sample: ImportedShot) -> None:
        try:
            self._add(split, source, sample)
        except SourceError as fault:
            if sample.place is None:
                raise
            raise SourceError(f"in sample {sample.place[0]}, {fault}") from None

    def _add(self, split: str, source: Source, sample: ImportedShot) -> None:
        if isinstance(sample, ImportedTrajectory):
            self._step.compare(source.path, sample.plan.times)
            sample.show_first_frame()
            self._stated.append(sample.stated)
            fields = (name for name in sample.evolving if sample.fields[name].ndim)
            sample.notes += other_fields_note(fields, sample.targets)
        reversed_axes = make_axes_ascend(sample)
        prepare_values(sample)
        self._compare(source, sample)
        index = sample.place[0] if sample.place else None
        path, attributes = self._place(split, source, index, sample.notes, sample.warnings)
        attributes |= sample.attributes
        if isinstance(sample, ImportedTrajectory):
            has_flow = write_frames(path, sample, reversed_axes, attributes, self._doubles)
        else:
            has_flow = any(sample.fields[target].any() for target in sample.targets)
            write_plain(path, sample.fields, sample.coordinates, attributes)
        if not has_flow:
            self._warn(path.stem, "at rest", AT_REST)
        self._warn_of_other_cells(path.stem, sample)

    def manifest(self, credit: str) -> dict[str, Any]:
        assert self._first is not None
        first = self._first[1]
        inputs = first.inputs + varying(self._stated or [{}]) or ["none"]
        targets = first.targets
        if self._counts["at rest"] == self.count:
            raise InputError(
                f"{self._first[0].path}: there is no flow: {', '.join(targets)} are zero in every "
                "fluid cell of every sample. Pick another time step, or check the source."
            )
        manifest: dict[str, Any] = {"inputs": inputs, "targets": targets, "source": credit}
        manifest |= self._symmetries
        if periodic := _periodic(first):
            manifest["periodic"] = periodic
        if SDF in first.fields:  # So that no reader guesses the sign again.
            manifest["fluid_side"] = "positive"
        return manifest | ({"import_options": self._options} if self._options else {})

    def finish(self, credit: str) -> None:
        write_yaml(self._folder / MANIFEST, manifest := self.manifest(credit))
        inputs, targets, periodic = (manifest.get(k, ()) for k in ("inputs", "targets", "periodic"))
        self._say_warnings()
        self._warn_of_twins(len(self._by_inputs))
        wrapping = f" Periodic axes: {', '.join(periodic)}." if periodic else ""
        say(
            f"Inputs: {', '.join(inputs)}. Targets: {', '.join(targets)}.{wrapping} See {MANIFEST}."
        )

    def _warn_of_other_cells(self, shot: str, sample: ImportedShot) -> None:
        assert self._first is not None
        first = self._first[1]
        if not _same_cells(sample, first):
            self._warn(
                shot,
                "cell size",
                f"The grid has {_cells(sample)}, and the first shot's has {_cells(first)}, since "
                "each covers its own mesh. --bounds gives all shots the same box.",
            )

    def _compare(self, source: Source, sample: ImportedShot) -> None:
        self._first = self._first or (source, sample)
        model, first = self._first
        both = sample, first
        if (set(sample.inputs), set(sample.targets)) != (set(first.inputs), set(first.targets)):
            own, other = (f"{', '.join(s.inputs)} to {', '.join(s.targets)}" for s in both)
            raise SourceError(
                f"the fields are {own}, but {model.path} has {other}. Import them as separate sets."
            )
        if (REVERSED in sample.notes) != (REVERSED in first.notes):
            raise SourceError(
                "the flow shows a distance that is negative in the fluid in only one of this "
                f"sample and the first of {model.path}. Give the sign with --fluid_side."
            )
        if _grid(sample) != _grid(first) or not (sample.own_box or _same_cells(sample, first)):
            raise SourceError(
                f"the grid has {_cells(sample)}, but that of {model.path} has {_cells(first)}. "
                "A set has one grid: import them separately."
            )
        if _periodic(sample) != _periodic(first):
            own, other = (", ".join(_periodic(s)) or "none" for s in both)
            raise SourceError(
                f"the periodic axes are {own}, but {model.path} has {other}. Import them as "
                "separate sets."
            )
        # A model is also given the frames from which a trajectory starts.
        digest = hashlib.blake2b(digest_size=16)
        names = first.inputs
        if isinstance(sample, ImportedTrajectory):
            names = [*names, *first.targets, *sample.stated]
        for name in names:
            digest.update(sample.fields[name].tobytes())
        twin = self._by_inputs.setdefault(digest.digest(), source)
        is_sibling = twin != source and source.family is not None and twin.family == source.family
        if is_sibling and not isinstance(sample, ImportedTrajectory):
            raise SourceError(
                f"it has the same geometry as {twin.path.name}. If these are time steps of one "
                "flow, keep them with --time all, or pick one with --time last. If they are "
                "different flows, give what differs with --parameters."
            )


def _periodic(sample: ImportedShot) -> list[str]:
    return sorted(sample.periodic) if isinstance(sample, ImportedTrajectory) else []


def _grid(sample: ImportedShot) -> tuple[int, ...]:
    return tuple(len(positions) for positions in sample.coordinates.values())


def _spacing(sample: ImportedShot) -> list[float]:
    return [np.diff(positions).mean() for positions in sample.coordinates.values()]


def _same_cells(sample: ImportedShot, other: ImportedShot) -> bool:
    return np.allclose(_spacing(sample), _spacing(other), rtol=_SPACING_TOLERANCE, atol=0)


def _cells(sample: ImportedShot) -> str:
    size = " x ".join(f"{step:.4g}" for step in _spacing(sample))
    return f"{grid_text(_grid(sample))} cells of {size}"
