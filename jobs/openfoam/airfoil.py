"""Joukowski airfoils of chord 1, on O-grids that conformal mapping makes orthogonal."""

import numpy as np
from polymesh import DEPTH, Block, graded

RANGES = {"Re": (20, 400), "alpha": (-4, 12), "thickness": (0.08, 0.2), "camber": (0, 0.06)}
# A study draws from RANGES. A single case may lie outside them, as far as these limits.
LIMITS = {"Re": (1, 2000), "alpha": (-45, 45), "thickness": (0.04, 0.4), "camber": (-0.12, 0.12)}
SPLITS = {"train": 144, "val": 16, "test": 32}
REFERENCE_AREA = DEPTH  # The chord times the depth.
FAR_FIELD = 20  # The mesh's radius, in chords.


def mesh(Re: float, alpha: float, thickness: float, camber: float, refine: int = 1) -> list[Block]:
    """Meshes an airfoil, turned nose up by `alpha` degrees about its quarter chord at the origin.

    `thickness` and `camber` are nominal fractions of the chord. The trailing edge is a cusp.
    """
    # w + 1/w maps a circle through w = 1 to an airfoil with its trailing edge at 2. Moving the
    # circle to the left gives thickness, and moving it up gives camber.
    left = thickness / (1.3 - thickness)
    centre = complex(-left, 2 * camber * (1 + left))
    nose = -(1 + 2 * left) - 1 / (1 + 2 * left)
    chord = 2 - nose

    # The counts rise steadily with Re, as the boundary layer thins. Counts drawn at random would
    # put noise into the forces, which no surrogate could learn.
    around = round(np.interp(np.log(Re), np.log(RANGES["Re"]), (56, 84)))
    outward = round(np.interp(np.log(Re), np.log(RANGES["Re"]), (36, 47)))
    first = 0.036 * (Re / 20) ** -0.2
    log_radius = graded(np.log(FAR_FIELD * chord / abs(1 - centre)), first, outward, refine)
    angle = np.linspace(0, 2 * np.pi, around * refine + 1)
    angle -= 0.3 * np.sin(angle) + 0.15 * np.sin(2 * angle)  # Draws lines into the wake.

    circles = centre + (1 - centre) * np.exp(log_radius[:, np.newaxis] + 1j * angle)
    points = (circles + 1 / circles - nose) / chord - 0.25
    return [Block(points * np.exp(-1j * np.radians(alpha)), wall="airfoil")]
