"""A prediction as a time folder of an OpenFOAM case, from which the solver starts.

The folder is a copy of the initial one, with a second `internalField` at the end of each predicted
field. OpenFOAM takes the last entry of a name, and has by then expanded any `$internalField`. So
the boundary conditions stay exactly as the user wrote them, with all macros and included files.
"""

import hashlib
import io
import shutil
import tempfile
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from hpc_train.datasets.openfoam.case import PREDICTED
from hpc_train.datasets.openfoam.dictionaries import opened, stored
from hpc_train.datasets.openfoam.lists import Encoding
from hpc_train.geometry.grids import Array
from hpc_train.importers.conventions import VELOCITY
from hpc_train.importers.mesh_shots.case import MeshCase
from hpc_train.importers.sources import SourceError
from hpc_train.problems.mesh.layout import MeshLayout
from hpc_train.problems.mesh.predict.smoothing import smoothed
from hpc_train.util.errors import InputError, RunError

_POSITIVE = ("k", "epsilon", "omega", "nut", "nuTilda")


def require_flow(layout: MeshLayout) -> None:
    if missing := [n for n in VELOCITY[: layout.dim] if n not in layout.targets.points]:
        raise InputError(
            f"--out foam needs the velocity, and the run does not predict {missing[0]}."
        )


class TimeFolder:
    """The earliest free time after 0, so that any results stay the case's latest."""

    def __init__(self, case: MeshCase) -> None:
        assert case.foam is not None
        self._case, self._foam, root = case, case.foam, case.foam.folder
        self._is_decomposed = any(root.glob("processor*[0-9]"))
        if any(patch.kind.startswith("processor") for patch in case.foam.mesh.patches.values()):
            raise SourceError(
                "its mesh is only in the processors' folders. Run "
                "`reconstructParMesh -constant` first."
            )
        if moved := [*root.glob("[0-9]*/polyMesh")]:
            raise SourceError(
                f"it has a mesh in {moved[0].parent.name}. Move its files to "
                "constant/polyMesh first."
            )
        self._initial = root / "0"
        if not stored(self._initial / "U"):
            raise SourceError(
                "it has no 0/U, whose boundary conditions are needed. If it has 0.orig, copy "
                "that to 0."
            )
        if "p" in case.foam.field_classes and case.foam.field("p").has_mass:
            raise SourceError(
                "its pressure is in pascals, and a time folder is written only for solvers of "
                "constant density, such as simpleFoam. Write a .vtu file."
            )
        self._control = case.foam.dictionary("system/controlDict")
        self._step = self._control.number("deltaT") or 1.0
        times = _time_folders(root)
        taken = [time for time, path in times if not _is_untouched_prediction(path)]
        taken += [time for part in root.glob("processor*[0-9]") for time, _ in _time_folders(part)]
        self._index = next(
            n for n in count(1) if not np.isclose(taken, n * self._step, 1e-6, 0).any()
        )
        self.time = _time_name(self._index * self._step, self._control)
        self._has_later_results = max(taken) > float(self.time)

    def write(self, found: Mapping[str, Any], layout: MeshLayout) -> Path:
        target = self._foam.folder / self.time
        try:
            with tempfile.TemporaryDirectory(prefix=".", suffix=".tmp", dir=target.parent) as aside:
                draft = Path(aside) / self.time
                self._fill(draft, self._fields(found, layout), _numbers(found))
                if target.exists():
                    if not _is_untouched_prediction(target):
                        raise SourceError(
                            f"its folder {self.time} has appeared meanwhile. Is a solver running?"
                        )
                    target.rename(Path(aside) / "earlier")
                draft.rename(target)
        except OSError as error:
            raise RunError(f"Cannot write {target}: {error.strerror or error}.") from None
        return target

    def instructions(self) -> str:
        solver = self._control.word("application") or "simpleFoam"
        steps = []
        if self._has_later_results or self._control.word("startFrom") != "latestTime":
            steps.append(
                f"set `startFrom startTime;` and `startTime {self.time};` in system/controlDict"
            )
        if (end := self._control.number("endTime")) is not None and end <= float(self.time):
            steps.append("raise endTime")
        if self._is_decomposed:
            steps.append(f"run `decomposePar -fields -time {self.time}`")
            solver += " -parallel"
        steps.append(f"run `{solver}`{' under mpirun' if self._is_decomposed else ''}")
        caution = (
            " The solver may then overwrite the later time folders."
            if self._has_later_results
            else ""
        )
        how = ", then ".join(steps)
        return f"To start from the prediction in the time folder {self.time}, {how}.{caution}"

    def _fields(self, found: Mapping[str, Any], layout: MeshLayout) -> dict[str, Array]:
        """By the names of the case's files."""
        case = self._case
        fields = {"U": np.zeros((len(case.shot.points), 3))}
        fields["U"][:, case.axes] = np.stack([found[name] for name in VELOCITY[: layout.dim]], 1)
        for name in layout.targets.points:
            if name not in VELOCITY and stored(self._initial / name):
                fields[name] = found[name]
        for name in fields.keys() & _POSITIVE:
            fields[name] = np.maximum(fields[name], 1e-6 * np.abs(fields[name]).max())
        if "p" in fields:
            fields["p"] = fields["p"] / case.shot.reference.density
        simple = self._foam.dictionary("system/fvSolution").section("SIMPLE")
        is_simplec = simple.word("consistent") in ("yes", "y", "true", "on")
        return smoothed(self._foam.mesh, fields) if is_simplec else fields

    def _fill(self, folder: Path, fields: Mapping[str, Array], numbers: str) -> None:
        replaced = (f"{name}{end}" for name in (*fields, "phi") for end in ("", ".gz"))
        left_out = {*replaced, "uniform"}
        shutil.copytree(
            self._initial,
            folder,
            ignore=lambda place, _: left_out if Path(place) == self._initial else (),
            copy_function=shutil.copyfile,
        )
        for name, values in fields.items():
            with opened(self._initial / name, self._foam.folder) as file:
                content, encoding = file.content, file.encoding
            entry = b"\n// The prediction. It replaces the entry above.\ninternalField "
            (folder / name).write_bytes(content + entry + _list(values, encoding) + b";\n")
        # Without its index, the solver would count steps from here, and miss its time to write.
        (folder / "uniform").mkdir()
        (folder / "uniform/time").write_text(
            _header("dictionary", "time")
            + f'value {self.time};\nname "{self.time}";\nindex {self._index};\n'
            + f"deltaT {self._step};\ndeltaT0 {self._step};\n"
        )
        (folder / "uniform/prediction").write_text(_header("dictionary", "prediction") + numbers)
        (folder / PREDICTED).write_text(_checksum(folder))


def _numbers(found: Mapping[str, Any]) -> str:
    """The loads, their intervals and the estimated error, as entries of a dictionary."""
    names = [n for n, own in found.items() if not np.ndim(own) and n.isascii() and n.isidentifier()]
    return "".join(f"{name} {found[name]:.12g};\n" for name in names)


def _header(kind: str, name: str) -> str:
    entries = ("version 2.0", "format ascii", f"class {kind}", f"object {name}")
    return "FoamFile\n{\n" + "".join(f"    {entry};\n" for entry in entries) + "}\n\n"


def _list(values: Array, encoding: Encoding) -> bytes:
    start = (
        f"nonuniform List<{'scalar' if values.ndim == 1 else 'vector'}>\n{len(values)}\n(".encode()
    )
    if encoding.is_binary:
        return start + values.astype(encoding.scalar).tobytes() + b")"
    text = io.BytesIO()
    np.savetxt(text, values, "%.12g" if values.ndim == 1 else "(%.12g %.12g %.12g)")
    return start + b"\n" + text.getvalue() + b")"


def _time_name(time: float, control: Any) -> str:
    """As the solver would name it."""
    kind = {"fixed": "f", "scientific": "e"}.get(control.word("timeFormat"), "g")
    return f"{time:.{int(control.number('timePrecision') or 6)}{kind}}"


def _time_folders(root: Path) -> list[tuple[float, Path]]:
    found = []
    for path in root.glob("[0-9]*"):
        try:
            found.append((float(path.name), path))
        except ValueError:  # Such as 0.orig.
            continue
    return found


def _is_untouched_prediction(folder: Path) -> bool:
    """Only such a folder may be replaced. Its mark holds a checksum of its other files."""
    mark = folder / PREDICTED
    return mark.is_file() and mark.read_text() == _checksum(folder)


def _checksum(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.name != PREDICTED:
            with path.open("rb") as file:
                digest.update(bytes(path.relative_to(folder)))
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
