"""Finding the cases in the file or folder that a run is given, and reading each for the run."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hpc_train.datasets.find_files import split_folders
from hpc_train.datasets.geometry_files import OUTLINES, SHOTS, is_airfoil_file
from hpc_train.datasets.meshes.reader import read_mesh_shot
from hpc_train.datasets.openfoam.case import is_case
from hpc_train.distributed.console import say
from hpc_train.geometry.canvas import Pose
from hpc_train.importers import load_format
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.prepared import folder_parameters
from hpc_train.importers.settings import parse_settings
from hpc_train.importers.sources import Source, entries, reading
from hpc_train.problems.conditions.angles import ShapeKind
from hpc_train.problems.conditions.rows import lists_cases
from hpc_train.problems.mesh.predict.bare_walls import fit_to_training, outline_case
from hpc_train.problems.mesh.predict.case_values import CaseValues
from hpc_train.problems.mesh.predict.training_range import TrainingRange
from hpc_train.util.errors import InputError
from hpc_train.util.tables.columns import read_named_columns

_NO_CASES = (*OUTLINES, "", ".md", ".json", ".yaml", ".png", ".log", ".py", ".sh")
_KEPT_PLACES = 2_000_000  # Points and faces.


@dataclass(frozen=True)
class Input:
    name: str  # Unlike that of its source, it is unique.
    source: Source
    kind: str  # A format of `import`, or shot, or text: an outline or a table of points.


class InputReader:
    """It reads cases with the options that the run's data set was imported with."""

    def __init__(
        self,
        training: TrainingRange,
        values: CaseValues,
        rename: dict[str, str] | None,
        pose: Pose | None = None,
        walls: str | None = None,
    ) -> None:
        self._training, self._values, self._rename = training, values, rename
        self._pose, inputs = pose or Pose(), training.layout.inputs
        self._fields = inputs.points + inputs.faces
        options = {k: v for k, v in training.import_options.items() if k in ("walls", "rename")}
        options |= {"time": "last"} | ({"walls": walls} if walls else {})
        self._settings = replace(parse_settings(options), with_fields=bool(self._fields))

    def find(self, path: Path, others: Collection[Path] = ()) -> list[Input]:
        """Of a data set or a study, those in its split folders. The files `others` are no cases."""
        with reading(path):
            path.stat()
            splits = split_folders(path) if path.is_dir() and not is_case(path) else {}
            left_out = {other.resolve() for other in others}
            found = [
                own for place in splits.values() or [path] for own in self._in(place, left_out)
            ]
        if not found:
            raise InputError(
                f"{path} holds no OpenFOAM case, mesh shot, mesh file, STL file or outline."
            )
        counts = Counter(own.name for own in found)
        return [
            replace(own, name=str(own.source.path.relative_to(path)))
            if counts[own.name] > 1
            else own
            for own in found
        ]

    def _in(self, place: Path, left_out: set[Path]) -> list[Input]:
        within = entries(place) if place.is_dir() else [place]
        if place.is_dir():
            within = [path for path in within if path.resolve() not in left_out]
        if place.suffix.lower() == ".foam" or any(map(is_case, (place, *within))):
            return self._imported("openfoam", place)
        files = [path for path in within if path.is_file()]
        if shots := [p for p in files if p.suffix.lower() in SHOTS and ".cas." not in p.name]:
            return [Input(path.stem, Source(path.stem, path), "shot") for path in shots]
        texts = [path for path in files if path.suffix.lower() in OUTLINES]
        texts = [path for path in texts if path == place or not lists_cases(path)]
        if (within and not texts) or any(p.suffix.lower() not in _NO_CASES for p in files):
            meshes = self._imported("vtk", place)
            if meshes and texts:
                say(f"Passing over {texts[0]} and any other text file, since {place} has meshes.")
            if meshes:
                return meshes
        return [Input(path.stem, Source(path.stem, path), "text") for path in texts]

    def _imported(self, kind: str, place: Path) -> list[Input]:
        # The geometry alone is asked for, so that one unsolved case does not stop the search.
        sources = load_format(kind, {})[0].find(place, replace(self._settings, with_fields=False))
        return [Input(source.name, source, kind) for source in sources]

    def read(
        self, given: Input, *, drawing: bool = False, kept: dict[Path, MeshCase] | None = None
    ) -> MeshCase:
        """With its parameters and reference values, and checked against the run's layout.

        A sweep reads each case many times, so meshes are `kept` for it, as far as they fit.
        """
        training, source, pose = self._training, given.source, self._pose
        path = source.path
        with reading(path):
            if given.kind == "text" and training.layout.has_wall and not _has_fields(path):
                kind: ShapeKind = "airfoil" if is_airfoil_file(path) else "polygon"
                attitude, values = self._values.attitude(source.name, pose.angle, kind, {})
                case = outline_case(source.name, path, replace(pose, angle=attitude.turn), training)
            else:
                case = self._mesh(given, drawing) if kept is None else self._kept_mesh(given, kept)
                own = case.shot.scalars
                attitude, values = self._values.attitude(case.name, pose.angle, "fixed", own)
                if flags := replace(pose, angle=attitude.turn).given():
                    raise InputError(
                        f"--{next(iter(flags))} places an outline, and {path} is none. A mesh is "
                        "predicted as it lies, so leave that option out."
                    )
            case.warnings |= {f"conflict: {text}": text for text in attitude.warnings}
            values.complete(case, is_imported=given.kind == "shot")
        check_case(case, training, path)
        if not len(case.shot.points) and given.kind != "shot":
            fit_to_training(case, training)
        return case

    def _kept_mesh(self, given: Input, kept: dict[Path, MeshCase]) -> MeshCase:
        case = kept.get(given.source.path) or self._mesh(given, drawing=False)
        if sum(len(own.shot.points) + len(own.shot.wall) for own in kept.values()) < _KEPT_PLACES:
            kept[given.source.path] = case
        shot = replace(case.shot, parameters=dict(case.shot.parameters))
        return replace(case, shot=shot, notes=list(case.notes), warnings=dict(case.warnings))

    def _mesh(self, given: Input, drawing: bool) -> MeshCase:
        source, kind = given.source, given.kind
        if kind == "shot":
            shot = read_mesh_shot(source.path, self._fields, self._rename, drawing=drawing)
            return MeshCase(source.name, shot, list(range(shot.dim)))
        importer = load_format("points" if kind == "text" else kind, {})[0]
        case: MeshCase = next(importer.read(source, self._settings))
        stated = folder_parameters(source.path if source.path.is_dir() else source.path.parent)
        inputs = self._training.layout.inputs.scalars
        case.shot.parameters |= {name: stated[name] for name in inputs if name in stated}
        return case


def check_case(case: MeshCase, training: TrainingRange, source: Path | str) -> None:
    layout, shot = training.layout, case.shot
    layout.require_fit(shot, source, layout.inputs)
    if not len(shot.points) and not (layout.targets.faces or layout.targets.scalars):
        raise InputError(
            f"{source} is a wall alone, and the run predicts nothing on walls. Give a mesh."
        )
    names = layout.inputs.scalars
    training.encoding.parameters.require_fit([shot.scalars[n] for n in names], names, str(source))
    training.require_similar_size(shot, source)


def _has_fields(path: Path) -> bool:
    """Whether a text file is a table of points with values, and so no outline."""
    with suppress(ValueError):
        return bool(read_named_columns(path, []).keys() - set("xyz"))
    return False
