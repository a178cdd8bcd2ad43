"""The generator's set-up in lbmpy, with the methods that `settle` uses of a `Simulation`."""

from dataclasses import dataclass

import numpy as np
import pystencils
from lbmpy import LBMConfig, LBMOptimisation, LBStencil, Method, Stencil, boundaries
from lbmpy.lbstep import LatticeBoltzmannStep

from hpc_train.solvers.lbm.boundaries import open_fluid
from hpc_train.solvers.lbm.lattice import Field, Units


@dataclass(frozen=True)
class Build:
    """lbmpy's choices of code generation."""

    intrinsics: bool = True
    common_subexpressions: bool = True


class Peer:
    """Incompressible TRT in float32, with interpolated walls. lbmpy's arrays are on (x, y[, z])."""

    def __init__(self, sdf: Field, units: Units, build: Build, outlet: str) -> None:
        self.units, self.steps, self.fluid = units, 0, open_fluid(sdf)
        dim = sdf.ndim
        config = pystencils.CreateKernelConfig(
            default_dtype="float32", target=pystencils.Target.CurrentCPU
        )
        config.cpu.vectorize.enable = build.intrinsics
        config.cpu.vectorize.assume_inner_stride_one = build.intrinsics
        self._step = step = LatticeBoltzmannStep(
            sdf.T.shape,
            periodicity=(False, *[True] * (dim - 1)),
            lbm_config=LBMConfig(
                stencil=LBStencil(Stencil.D2Q9 if dim == 2 else Stencil.D3Q19),
                method=Method.TRT,
                relaxation_rates=[float(rate) for rate in units.relaxation_rates],
                compressible=False,
            ),
            lbm_optimisation=LBMOptimisation(cse_global=build.common_subexpressions),
            config=config,
        )
        self._inside = (slice(1, -1),) * dim
        velocity = step.data_handling.cpu_arrays[step.velocity_data_name]
        velocity[..., 0] = units.speed * np.pad(self.fluid.T, 1, mode="edge")
        step.set_pdf_fields_from_macroscopic_values()
        self._add_boundaries(sdf, outlet)
        self._loop = step.get_time_loop()

    def advance(self, duration: float, damped: bool = False) -> None:
        steps = 2 * round(duration / self.units.time_step / 2)  # Its fast loop takes two at a time.
        self._loop.run(steps)
        self.steps += steps

    def fields(self) -> Field:
        arrays = self._step.data_handling.cpu_arrays
        velocity = arrays[self._step.velocity_data_name][self._inside].T
        density = arrays[self._step.density_data_name][self._inside].T - np.float32(1)
        fields = self.units.to_physical(np.concatenate([velocity, density[None]]))
        fields[-1] -= (1.5 * fields[-1, ..., -1] - 0.5 * fields[-1, ..., -2]).mean()
        fields[:, ~self.fluid] = 0
        return fields

    def _add_boundaries(self, sdf: Field, outlet: str) -> None:
        method, handling = self._step.method, self._step.boundary_handling
        distance, solid = np.pad(sdf.T, 1, mode="edge"), np.pad(~self.fluid.T, 1)
        along_x = (1, *[0] * (sdf.ndim - 1))

        def place_walls(data, **_):
            links = data.index_array
            cells = np.stack([links[axis] for axis in "xyz"[: sdf.ndim]])
            beyond = cells + np.array(method.stencil.stencil_entries)[links["dir"]].T
            here, there = distance[tuple(cells)], distance[tuple(beyond)]
            q = here / (here + np.where(there > 0, here, -there))
            links["q"] = np.where(solid[tuple(2 * cells - beyond)], 0.5, q)

        inlet = boundaries.UBB([self.units.speed * c for c in along_x], data_type="float32")
        handling.set_boundary(inlet, pystencils.slicing.slice_from_direction("W", sdf.ndim))
        if outlet == "pressure":
            end = boundaries.FixedDensity(1.0)
        else:
            end = boundaries.ExtrapolationOutflow(along_x, method, data_type="float32")
        handling.set_boundary(end, pystencils.slicing.slice_from_direction("E", sdf.ndim))
        walls = boundaries.NoSlipLinearBouzidi(init_wall_distance=place_walls, data_type="float32")
        handling.set_boundary(walls, mask_callback=lambda *_: solid)
