"""Small OpenFOAM cases for tests: a cylinder on a skewed and graded mesh of 192 cells a layer."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

needs_openfoam = pytest.mark.skipif(
    not shutil.which("simpleFoam"), reason="needs OpenFOAM, such as Debian's"
)
FORCES = """
forces1
{
    type forceCoeffs; libs ("libforces.so"); patches ("cyl.*");
    rho rhoInf; rhoInf 1.2; pRef 0.3; magUInf 2; lRef 0.8; Aref 0.4;
    dragDir (0.8 0.6 0); liftDir (-0.6 0.8 0); CofR (0.1 0.2 0);
}
"""
SHEAR = """
shear { type wallShearStress; libs ("libfieldFunctionObjects.so"); writeControl writeTime; }
"""


def foam(case, *words, log=None):
    environment = {
        "WM_PROJECT_DIR": "/usr/share/openfoam",
        **os.environ,
        "PWD": str(case.resolve()),
    }
    environment |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    done = subprocess.run(words, cwd=case, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    if log:
        (case / log).write_text(done.stdout)


def write(case, name, text, kind="dictionary"):
    path = case / name
    path.parent.mkdir(parents=True, exist_ok=True)
    header = f"FoamFile {{ version 2.0; format ascii; class {kind}; object {path.name}; }}\n"
    path.write_text(header + text)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def field(case, name, unit, value, wall, far):
    write(
        case,
        f"0/{name}",
        f"""#include "../system/inflow"
        dimensions [{unit} 0 0 0]; internalField uniform {value};
        boundaryField {{
            wall {{ type {wall}; value $internalField; }}
            far {{ type {far}; freestreamValue $internalField; value $internalField; }}
            ".*" {{ type empty; }}
        }}""".replace("zeroGradient; value $internalField", "zeroGradient"),
        "volVectorField" if name == "U" else "volScalarField",
    )


def prepare(case, *, layers=1, nu=0.1, iterations=300, functions=FORCES + SHEAR, binary=False):
    """With more layers than one it is 3-D, between two more walls."""
    case = Path(case)
    rings = [(0.5, 0), (0, 0.5), (-0.5, 0), (0, -0.5), (5, 1), (-1, 4), (-4, -1), (1, -4)]
    vertices = " ".join(f"({x} {y} {z})" for z in (0, 0.5) for x, y in rings)
    quarters = [(n, (n + 1) % 4) for n in range(4)]
    middles = ["0.3 0.4", "-0.4 0.3", "-0.3 -0.4", "0.4 -0.3"]
    blocks = " ".join(
        f"hex ({a} {a + 4} {b + 4} {b} {a + 8} {a + 12} {b + 12} {b + 8}) (8 6 {layers}) "
        "simpleGrading (12 1 1)"
        for a, b in quarters
    )
    arcs = " ".join(
        f"arc {a + up} {b + up} ({middles[a]} {z})"
        for a, b in quarters
        for up, z in ((0, 0), (8, 0.5))
    )
    inner, outer = (
        " ".join(f"({a + n} {b + n} {b + n + 8} {a + n + 8})" for a, b in quarters) for n in (0, 4)
    )
    write(
        case,
        "system/blockMeshDict",
        f"""vertices ({vertices}); blocks ({blocks}); edges ({arcs});
        defaultPatch {{ name sides; type {"empty" if layers == 1 else "wall"}; }}
        boundary (
            far {{ type patch; faces ({outer}); }} cylinder {{ type wall; faces ({inner}); }}
        );""",
    )
    write(
        case,
        "system/controlDict",
        f"""application simpleFoam; startFrom startTime; startTime 0; stopAt endTime;
        endTime {iterations}; deltaT 1; writeControl timeStep; writeInterval {iterations};
        writeFormat {"binary" if binary else "ascii"}; writePrecision 12;
        functions {{ {functions} }}""",
    )
    write(
        case,
        "system/fvSchemes",
        """ddtSchemes { default steadyState; } gradSchemes { default Gauss linear; }
        divSchemes {
            default bounded Gauss upwind;
            div((nuEff*dev2(T(grad(U))))) Gauss linear;
            div(((rho*nuEff)*dev2(T(grad(U))))) Gauss linear;
        }
        laplacianSchemes { default Gauss linear corrected; } snGradSchemes { default corrected; }
        interpolationSchemes { default linear; } wallDist { method meshWave; }""",
    )
    write(
        case,
        "system/fvSolution",
        """solvers {
            p { solver PCG; preconditioner DIC; tolerance 1e-12; relTol 0.01; }
            ".*[^p]" { $p; solver PBiCGStab; preconditioner DILU; }
        }
        SIMPLE { residualControl { p 1e-4; "(U|k)" 1e-4; } }
        relaxationFactors { fields { p 0.3; rho 0.1; } equations { ".*" 0.7; } }""",
    )
    write(
        case, "system/decomposeParDict", "numberOfSubdomains 2; method simple; coeffs {n (1 2 1);}"
    )
    (case / "system/inflow").write_text("flow { velocity (1.6 1.2 0); } // For all fields.\n")
    write(
        case, "constant/transportProperties", f"transportModel Newtonian; nu [0 2 -1 0 0 0 0] {nu};"
    )
    write(case, "constant/turbulenceProperties", "simulationType laminar;")
    field(case, "U", "0 1 -1 0", "$flow.velocity", "noSlip", "freestreamVelocity")
    field(case, "p", "0 2 -2 0", "0", "zeroGradient", "freestreamPressure")
    foam(case, "blockMesh")
    return case


def prepare_unsteady(case, control="", **options):
    """The start of the flow, for pimpleFoam. `control` overrides entries of its controlDict."""
    case = prepare(case, **options)
    own = "application pimpleFoam; endTime 0.6; deltaT 0.05; writeInterval 2;"
    edit(case / "system/controlDict", "functions {", f"{own} {control} functions {{")
    edit(case / "system/fvSchemes", "default steadyState", "default Euler")
    write(
        case,
        "system/fvSolution",
        """solvers {
            "p.*" { solver PCG; preconditioner DIC; tolerance 1e-12; relTol 0; }
            "U.*" { solver PBiCGStab; preconditioner DILU; tolerance 1e-12; relTol 0; }
        }
        PIMPLE { nCorrectors 2; }""",
    )
    return case


def solve(case, solver="simpleFoam"):
    foam(case, solver, log=f"log.{solver}")
    return case


def last_time(case):
    return max(case.glob("[0-9]*"), key=lambda path: float(path.name))
