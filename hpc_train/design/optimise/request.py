"""The arguments of `optimise`."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hpc_train.design.solving import SolverSettings
from hpc_train.geometry.canvas import Pose
from hpc_train.problems.conditions.values import Sweep
from hpc_train.runfiles.stored import to_stored


@dataclass(frozen=True)
class Loop:
    """How a solver checks the shapes. All of it may change when the command is repeated."""

    solver: SolverSettings
    tolerance: float = 0.01
    max_solver_runs: int | None = None
    parallel: int = 1
    train_steps: int = 600


@dataclass(frozen=True)
class OptimiseRequest:
    run: Path
    shape: Path
    out: Path
    objective: str
    sign: int  # 1 to maximise, and -1 to minimise.
    sweep: Sweep = field(default_factory=Sweep)
    pose: Pose = field(default_factory=Pose)  # Its angle comes from the conditions.
    reference: str | None = None
    constraints: tuple[str, ...] = ()
    fixed: tuple[str, ...] = ()
    free: tuple[str, ...] = ()
    symmetric: tuple[str, ...] = ()
    degree: int = 6
    explore: bool = False
    data_dir: Path | None = None  # By default, the run's own.
    max_unfamiliarity: float = 1.0
    max_iterations: int = 100
    loop: Loop | None = None
    device: str = "auto"
    trust_code: bool = False

    def identity(self) -> dict[str, Any]:
        """All that decides which shapes are found, as plain values. The conditions come apart."""
        return {
            "SHAPE": hashlib.sha256(self.shape.read_bytes()).hexdigest(),
            "the objective": [self.sign, self.objective.replace(" ", "")],
            "--chord or --position": str(to_stored(self.pose)),
            "--reference": self.reference,
            "--constraint": [text.replace(" ", "") for text in self.constraints],
            "--fixed": [text.replace(" ", "") for text in self.fixed],
            "--free": sorted(self.free),
            "--symmetric": sorted(self.symmetric),
            "--degree": self.degree,
            "--explore": self.explore,
            "--max_unfamiliarity": self.max_unfamiliarity,
        }
