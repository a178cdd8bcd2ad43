"""Joukowski airfoils of chord 1, on O-grids that conformal mapping makes orthogonal.

    python airfoil.py 0.12 0.02 > shape.dat

writes the outline with that thickness and camber in Selig's layout.
"""

import argparse
from collections.abc import Callable

import numpy as np
from polymesh import DEPTH, Block, graded

RANGES = {"Re": (20, 400), "alpha": (-4, 12), "thickness": (0.08, 0.2), "camber": (0, 0.06)}
# A study draws from RANGES. A single case may lie outside them, as far as these limits.
LIMITS = {"Re": (1, 2000), "alpha": (-45, 45), "thickness": (0.04, 0.4), "camber": (-0.12, 0.12)}
SPLITS = {"train": 144, "val": 16, "test": 32}
REFERENCE_AREA = DEPTH  # The chord times the depth.
FAR_FIELD = 20  # The mesh's radius, in chords.

# Takes the outside of the unit circle to that of an airfoil whose chord runs from x = 0 to 1.
# The point 1 goes to the trailing edge.
ConformalMap = Callable[[np.ndarray], np.ndarray]


def mesh(Re: float, alpha: float, thickness: float, camber: float, refine: int = 1) -> list[Block]:
    """Meshes an airfoil, turned nose up by `alpha` degrees about its quarter chord at the origin.

    `thickness` and `camber` are nominal fractions of the chord. The trailing edge is a cusp.
    """
    return o_grid(*joukowski(thickness, camber), Re, alpha, refine)


def joukowski(thickness: float, camber: float) -> tuple[ConformalMap, float]:
    """Returns the airfoil's map, and the factor by which that scales lengths far away."""
    # w + 1/w maps a circle through w = 1 to an airfoil with its trailing edge at 2. Moving the
    # circle to the left gives thickness, and moving it up gives camber.
    left = thickness / (1.3 - thickness)
    centre = complex(-left, 2 * camber * (1 + left))
    nose = -(1 + 2 * left) - 1 / (1 + 2 * left)
    chord = 2 - nose

    def to_airfoil(points: np.ndarray) -> np.ndarray:
        circles = centre + (1 - centre) * points
        return (circles + 1 / circles - nose) / chord

    return to_airfoil, abs(1 - centre) / chord


def o_grid(
    to_airfoil: ConformalMap, scale: float, Re: float, alpha: float, refine: int
) -> list[Block]:
    """Maps circles and rays, and turns them about the quarter chord, which goes to the origin."""
    # The counts rise steadily with Re, as the boundary layer thins. Counts drawn at random would
    # put noise into the forces, which no surrogate could learn.
    around = round(np.interp(np.log(Re), np.log(RANGES["Re"]), (56, 84)))
    outward = round(np.interp(np.log(Re), np.log(RANGES["Re"]), (36, 47)))
    first = 0.036 * (Re / 20) ** -0.2
    log_radius = graded(np.log(FAR_FIELD / scale), first, outward, refine)
    angle = np.linspace(0, 2 * np.pi, around * refine + 1)
    angle -= 0.3 * np.sin(angle) + 0.15 * np.sin(2 * angle)  # Draws lines into the wake.

    points = to_airfoil(np.exp(log_radius[:, np.newaxis] + 1j * angle)) - 0.25
    return [Block(points * np.exp(-1j * np.radians(alpha)), wall="airfoil")]


def selig_text(thickness: float, camber: float, faces: int = 200) -> str:
    """Returns a .dat file: from the trailing edge over the top to the nose, and back below."""
    points = joukowski(thickness, camber)[0](np.exp(2j * np.pi * np.linspace(0, 1, faces + 1)))
    rows = [f"{x + 0:.10f} {y + 0:.10f}" for x, y in np.c_[points.real, points.imag].round(10)]
    return "\n".join([f"Joukowski, thickness {thickness:g}, camber {camber:g}", *rows, ""])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("thickness", "camber"):
        parser.add_argument(name, type=float, help="as a fraction of the chord")
    values = vars(parser.parse_args())
    for name, value in values.items():
        low, high = LIMITS[name]
        if not low <= value <= high:
            parser.error(f"{name} is {value:g}, but must be from {low} to {high}.")
    print(selig_text(**values), end="")


if __name__ == "__main__":
    main()
