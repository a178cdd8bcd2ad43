"""The exact potential flow past two cylinders, as the two commands of a campaign.

    python3 solver.py prepare   # writes wall.csv, with the faces for ./parameters.json
    python3 solver.py run       # writes it again, with the pressure on them

The inflow is 1 along x, and the density is 1. One cylinder has a diameter of 1 and stands at the
origin. The other has the given `diameter`, and stands `stagger` downstream, on a line that passes
the first with the given `clearance`. Over most of the range the two barely feel each other. Where
they nearly touch, the flow through the gap sucks them together, and the pressure changes fast.
"""

import cmath
import json
import sys

FACES = 64  # On each cylinder. They resolve a gap of 0.05.
IMAGES = 50  # Enough for 10 digits at that gap.
Cylinder = tuple[complex, float]  # Its centre and radius.


def cylinders(stagger: float, clearance: float, diameter: float) -> list[Cylinder]:
    if min(clearance, diameter) <= 0:
        raise ValueError("clearance and diameter must be above 0.")
    return [(0j, 0.5), (complex(stagger, 0.5 + clearance + diameter / 2), diameter / 2)]


def doublets(bodies: list[Cylinder]) -> list[tuple[complex, complex]]:
    """Positions and strengths. Each cylinder is one, which the two then mirror back and forth."""
    found = []
    for first, (position, size) in enumerate(bodies):
        strength = complex(size**2)
        for image in range(1, IMAGES):
            found.append((position, strength))
            centre, radius = bodies[(first + image) % 2]
            offset = (position - centre).conjugate()
            strength = -strength.conjugate() * (radius / offset) ** 2
            position = centre + radius**2 / offset
    return found


def velocity(place: complex, images: list[tuple[complex, complex]]) -> complex:
    """As u + iv."""
    return (1 - sum(strength / (place - own) ** 2 for own, strength in images)).conjugate()


def table(parameters: dict[str, float], solved: bool) -> str:
    bodies = cylinders(**parameters)
    images, lines = doublets(bodies), ["x,y,normal_x,normal_y,area" + (",p_wall" if solved else "")]
    for centre, radius in bodies:
        for face in range(FACES):
            normal = cmath.rect(1, cmath.tau * (face + 0.5) / FACES)
            place = centre + radius * normal
            row = [place.real, place.imag, normal.real, normal.imag, cmath.tau * radius / FACES]
            if solved:
                row.append((1 - abs(velocity(place, images)) ** 2) / 2)
            lines.append(",".join(map(repr, row)))
    return "\n".join(lines) + "\n"


def main() -> None:
    if sys.argv[1:] not in (["prepare"], ["run"]):
        sys.exit(__doc__)
    with open("parameters.json") as file:
        text = table(json.load(file), solved=sys.argv[1] == "run")
    with open("wall.csv", "w") as file:
        file.write(text)


if __name__ == "__main__":
    main()
