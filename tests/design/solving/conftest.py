import numpy as np
import pytest
from mesh_flows import ball_flow

from hpc_train.design.solving import Case, Solver, SolverSettings, process


class Bench:
    """A job file's folder. Its solvers are shell scripts that copy a finished flow."""

    def __init__(self, folder):
        self.folder = folder
        self.write_table("flow.csv")
        self.finish = f"cp '{folder}/flow.csv' ."

    def write_table(self, name, radius=0.5, faces=24, columns="x,y,u,v,p,wall"):
        shot = ball_flow(radius, faces=faces)
        points, fields = np.vstack([shot.points, shot.wall.centres]), shot.point_fields
        values = {name: np.r_[own, np.zeros(faces)] for name, own in fields.items()}
        values["p"][-faces:] = shot.face_fields["p_wall"]
        values |= {"x": points[:, 0], "y": points[:, 1]}
        values["wall"] = np.arange(len(points)) >= len(shot.points)
        rows = np.column_stack([values[name] for name in columns.split(",")])
        np.savetxt(self.folder / name, rows, "%.12g", ",", header=columns, comments="")

    def solver(self, script=None, **section):
        """The script's first line counts its starts."""
        if script is not None:
            (self.folder / "solve.sh").write_text(f"echo $$ >> ../starts\n{script}\n")
            section = {"run": ["sh", "solve.sh"], "format": "points"} | section
        return Solver(SolverSettings.read(section, self.folder))

    def case(self, name="one", **values):
        return Case.create(self.folder / "cases" / name, values or {"speed": 1.0})

    def starts(self):
        path = self.folder / "cases/starts"
        return [int(pid) for pid in path.read_text().split()] if path.exists() else []


@pytest.fixture
def bench(tmp_path, monkeypatch, request):
    monkeypatch.setattr(process, "_STOP_SECONDS", 0.1)
    monkeypatch.setattr(process, "_GRACE_SECONDS", 0.2)
    # OpenFOAM refuses a path with a space.
    (folder := tmp_path / ("job" if "openfoam" in request.node.name else "my job")).mkdir()
    return Bench(folder)
