"""A solver that starts in milliseconds: a made-up flow of some `speed` round shape.dat.

Each start of `run` adds a line to runs.txt in the job's folder. Files beside that one steer it.
"""

import cmath
import json
import sys
import time
from pathlib import Path


def flow_table(ring, speed, is_solved=True):
    """The lift grows with the camber, and the drag with the thickness."""
    camber = sum(point.imag for point in ring) / len(ring)
    rows = ["x,y,wall,u,v,p" if is_solved else "x,y,wall"]
    for number, point in enumerate(ring):
        along = ring[(number + 1) % len(ring)] - ring[number - 1]
        normal = cmath.rect(1, cmath.phase(along)) * -1j
        for distance in (0, 0.04, 0.12, 0.4):
            place = point - 0.5 + distance * normal
            pressure = -speed * (normal.real + (0.5 + 10 * camber) * normal.imag) / (1 + distance)
            row = [place.real, place.imag, int(not distance)]
            flow = [speed * distance / (0.1 + distance), -distance * normal.imag, pressure]
            rows.append(",".join(map(str, row + flow if is_solved else row)))
    return "\n".join(rows) + "\n"


def main(step, job):
    name = Path.cwd().name

    def is_listed(file):
        path = job / f"{file}.txt"
        return path.exists() and bool({name, "all"} & set(path.read_text().split()))

    if step == "run":
        with (job / "runs.txt").open("a") as log:
            print(name, file=log)
        while is_listed("hold"):
            time.sleep(0.02)
    if is_listed(f"fail_{step}"):
        sys.exit(f"no licence for {name}")
    source = job / "start.dat" if is_listed(f"ignore_{step}") else Path("shape.dat")
    ring = [complex(*map(float, line.split())) for line in source.read_text().splitlines()[1:-1]]
    speed = json.loads(Path("parameters.json").read_text())["speed"]
    speed *= 1.3 if is_listed("surprise") else 1
    Path("flow.csv").write_text(flow_table(ring, speed, step == "run"))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
