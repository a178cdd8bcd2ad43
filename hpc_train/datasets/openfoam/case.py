"""An OpenFOAM case at one time, whole or decomposed: its mesh and its fields."""

import re
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from hpc_train.datasets.files import Fault
from hpc_train.datasets.openfoam.dictionaries import (
    Dictionary,
    Parser,
    class_of,
    matches,
    opened,
    read_dictionary,
    stored,
)
from hpc_train.datasets.openfoam.polymesh import Patch, PolyMesh, join_meshes, read_polymesh
from hpc_train.geometry.grids import Array

_TIME = re.compile(r"\d+\.?\d*(e[+-]?\d+)?")
_SHAPES = {"volScalarField": (), "volVectorField": (3,)}
PREDICTED = ".predicted"  # This file marks a time folder that holds no solution.
SLIP = ("slip", "symmetry", "symmetryPlane", "wedge")


@dataclass(frozen=True)
class Part:
    """The folder of the whole case, or one processor's share of it."""

    folder: Path
    processor: int = 0  # Its place in the files, if they are collated.


@dataclass
class FoamField:
    cells: Array
    # On the boundary's faces, counted from the first of them. Ask `FoamCase.on_faces`.
    boundary: Array
    has_mass: bool  # Whether its unit has kilograms, unlike a pressure per unit density.
    conditions: dict[str, Dictionary] = field(default_factory=dict)  # By patch.


def is_case(folder: Path) -> bool:
    return any(map(stored, (folder / "system/controlDict", folder / "constant/polyMesh/owner")))


def times_with_fields(case: Path) -> list[str]:
    """The names of the time folders, in order, whether they are reconstructed or not."""
    return [folder.name for folder, _ in fields_by_time(case)]


def fields_by_time(case: Path) -> list[tuple[Path, dict[str, str]]]:
    """Each time's folder, in the case or else in its first processor, and its fields' classes."""
    found: dict[str, tuple[Path, dict[str, str]]] = {}
    for folder in (case, *(part.folder for part in processors(case)[:1])):
        for time in _times(folder):
            is_new = time.name not in found and not (time / PREDICTED).exists()
            if is_new and (fields := _field_files(time)):
                found[time.name] = time, fields
    return [found[name] for name in sorted(found, key=float)]


def _times(folder: Path) -> list[Path]:
    found = (path for path in folder.iterdir() if _TIME.fullmatch(path.name) and path.is_dir())
    return sorted(found, key=lambda path: float(path.name))


def _field_files(time: Path) -> dict[str, str]:
    """The class of each scalar and vector field on the cells, without older steps and backups."""
    names = sorted(path.name.removesuffix(".gz") for path in time.iterdir() if path.is_file())
    names = [name for name in names if not re.search(r"^\.|(_0|~|\.orig|\.bak|\.org)$", name)]
    return {name: kind for name in names if (kind := class_of(time / name)) in _SHAPES}


def processors(case: Path) -> list[Part]:
    for folder in sorted(case.glob("processors*")):
        if collated := re.fullmatch(r"processors(\d+)", folder.name):
            return [Part(folder, number) for number in range(int(collated[1]))]
    numbers = [int(p.name[9:]) for p in case.glob("processor*") if p.name[9:].isdecimal()]
    return [Part(case / f"processor{number}") for number in range(max(numbers, default=-1) + 1)]


class FoamCase:
    """`time` is the name of a time folder, or None if there is none.

    Cells and faces are in the order of the undivided mesh. If the case has only the processors'
    meshes, they are in the order of the processors.
    """

    def __init__(self, folder: Path, time: str | None) -> None:
        self.folder, self.time = folder, time
        self._whole = Part(folder)
        has_fields = time is None or ((folder / time).is_dir() and _field_files(folder / time))
        has_mesh = self._mesh_file(self._whole, "owner") is not None
        self._parts = ([] if has_fields and has_mesh else processors(folder)) or [self._whole]
        self.is_decomposed = self._parts != [self._whole]
        if lost := [part.folder.name for part in self._parts if not part.folder.is_dir()]:
            raise Fault(f"it lacks the folder {lost[0]}. Copy the case again")
        meshes = [self._read_mesh(part) for part in self._parts]
        self.mesh, self._cells, self._faces = self._assemble(meshes, has_mesh)
        self._patches = [mesh.patches for mesh in meshes]
        self._fields: dict[str, FoamField] = {}

    def at(self, time: str, field_classes: dict[str, str]) -> "FoamCase":
        """These fields at another time, which has the same mesh and is stored in the same way."""
        other = copy(self)
        other.time, other.field_classes, other._fields = time, field_classes, {}
        return other

    def dictionary(self, *paths: str) -> Dictionary:
        """The first of these files that the case has, such as system/controlDict."""
        found = next((path for path in paths if stored(self.folder / path)), paths[0])
        return read_dictionary(self.folder / found, self.folder)

    @cached_property
    def field_classes(self) -> dict[str, str]:
        return _field_files(self._parts[0].folder / self.time) if self.time else {}

    def field(self, name: str) -> FoamField:
        """One of `field_classes`."""
        if name not in self._fields:
            self._fields[name] = self._read_field(name)
        return self._fields[name]

    def on_faces(self, name: str, faces: Array) -> Array:
        """A field's values on faces of the boundary."""
        return np.asarray(self.field(name).boundary[faces - len(self.mesh.neighbour)])

    def initial_conditions(self, name: str) -> dict[str, Dictionary]:
        """Each patch's boundary condition for a field, in a case that need not be solved."""
        entries = self.dictionary(f"0/{name}", f"0.orig/{name}", f"0/{name}.orig")
        if not entries and name in self.field_classes:
            return self.field(name).conditions
        return {own: _condition(entries, patch) for own, patch in self.mesh.patches.items()}

    def _mesh_file(self, part: Part, name: str) -> Path | None:
        """A mesh that moves or is refined has newer files in the time folders."""
        latest = float(self.time or 0) or np.inf
        times = [time for time in _times(part.folder) if float(time.name) <= latest]
        paths = (folder / "polyMesh" / name for folder in [*times[::-1], part.folder / "constant"])
        return next(filter(stored, paths), None)

    def _open_mesh_file(self, part: Part, name: str) -> AbstractContextManager[Parser]:
        if path := self._mesh_file(part, name):
            return opened(path, self.folder, part.processor)
        if any((part.folder / "constant").glob("*/polyMesh")):
            raise Fault(
                "it has several regions. Convert the fluid's with `foamToVTK -region NAME`, and "
                "import that with --format vtk"
            )
        missing = (part.folder / "constant/polyMesh" / name).relative_to(self.folder)
        raise Fault(f"it has no {missing}. Make the mesh first, as with blockMesh")

    def _read_mesh(self, part: Part) -> PolyMesh:
        return read_polymesh(lambda name: self._open_mesh_file(part, name))

    def _assemble(
        self, meshes: list[PolyMesh], has_whole: bool
    ) -> tuple[PolyMesh, list[Array], list[Array]]:
        """The mesh, and the index in it of each part's cells and faces."""
        if not self.is_decomposed:
            return meshes[0], [np.arange(meshes[0].cell_count)], [np.arange(len(meshes[0].owner))]
        if has_whole and self._mesh_file(self._parts[0], "faceProcAddressing"):
            whole = self._read_mesh(self._whole)
            cells = [self._addresses(part, "cell") for part in self._parts]
            # Faces are counted from 1, and negative where a processor has them reversed.
            faces = [np.abs(self._addresses(part, "face")) - 1 for part in self._parts]
            # The undivided mesh may be an earlier one, as before a parallel snappyHexMesh.
            if sum(map(len, cells)) == whole.cell_count and all(
                len(index) == len(mesh.owner)
                and index.max() < len(whole.owner)
                and are_alike(mesh.face_geometry[0], whole.face_geometry[0][index])
                for mesh, index in zip(meshes, faces, strict=True)
            ):
                return whole, cells, faces
        if any(
            int(between[1]) >= len(meshes)
            for mesh in meshes
            for name in mesh.patches
            if (between := re.match(r"procBoundary\d+to(\d+)", name))
        ):
            raise Fault(f"it lacks the folder processor{len(meshes)}. Copy the case again")
        return join_meshes(meshes)

    def _addresses(self, part: Part, kind: str) -> Array:
        with self._open_mesh_file(part, f"{kind}ProcAddressing") as file:
            return file.array("label")

    def _read_field(self, name: str) -> FoamField:
        mesh, shape = self.mesh, _SHAPES[self.field_classes[name]]
        inner = len(mesh.neighbour)
        cells = np.zeros((mesh.cell_count, *shape))
        on_faces = np.zeros((len(mesh.owner) - inner, *shape))
        is_given, conditions, has_mass = np.zeros(len(on_faces), bool), {}, False
        for number, part in enumerate(self._parts):
            path = part.folder / str(self.time) / name
            with opened(path, self.folder, part.processor) as file:
                entries, own = file.dictionary(), self._cells[number]
                cells[own] = _values(entries, "internalField", (len(own), *shape))
                has_mass = _has_mass(entries)
                for patch in self._patches[number].values():
                    if patch.name not in mesh.patches or not len(patch.faces):
                        continue
                    conditions[patch.name] = condition = _condition(entries, patch)
                    faces = self._faces[number][patch.faces] - inner
                    if condition.word("type") == "noSlip":
                        is_given[faces] = True
                    elif "value" in condition and patch.kind != "empty":
                        on_faces[faces] = _values(condition, "value", (len(faces), *shape))
                        is_given[faces] = True
        # A condition that writes no value, such as zeroGradient, repeats the cell's.
        on_faces[~is_given] = cells[mesh.owner[inner:][~is_given]]
        for own_name, condition in conditions.items():
            if shape and condition.word("type") in SLIP:
                faces = mesh.patches[own_name].faces
                normals, values = mesh.face_geometry[1][faces], on_faces[faces - inner]
                across = (values * normals).sum(1) / (normals**2).sum(1)
                on_faces[faces - inner] = values - across[:, None] * normals
        return FoamField(cells, on_faces, has_mass, conditions)


def are_alike(first: Array, second: Array) -> bool:
    """Whether two lists of positions are the same, but for rounding."""
    if first.shape != second.shape:
        return False
    return bool(np.abs(first - second).max() <= 1e-4 * np.abs(second).max())


def _has_mass(entries: Dictionary) -> bool:
    """Dimensions are exponents with that of the mass first, or units such as [Pa]."""
    listed = [own for own in entries.items_of("dimensions") if isinstance(own, list)]
    first = listed[0][0] if listed and listed[0] else 0.0
    return bool(first) if isinstance(first, float) else bool(re.match("kg|Pa|N|pressure", first))


def _condition(entries: Dictionary, patch: Patch) -> Dictionary:
    """A patch's name wins over its groups, and those win over a regular expression."""
    conditions = entries.section("boundaryField")
    keys = [patch.name, *patch.groups, *(k for k in reversed(conditions) if matches(k, patch.name))]
    return conditions.section(next((key for key in keys if key in conditions), ""))


def _values(entries: Dictionary, key: str, shape: tuple[int, ...]) -> Array:
    values = entries.numbers(key)
    if values is None:
        raise Fault(f"its {key} is missing, or is computed by code")
    if values.shape != (shape[1:] if entries.word(key) == "uniform" else shape):
        raise Fault(
            f"its {key} does not have the {shape[0]:,} values that the mesh needs. If the mesh "
            "was made again, solve the case again"
        )
    return values
