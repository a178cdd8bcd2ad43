"""A solver that starts in milliseconds: a made-up flow of some `speed` round a circle of `radius`.

Each start of `run` adds a line to runs.txt in the job's folder. Files beside that one steer it.
"""

import json
import math
import sys
import time
from pathlib import Path

step, job, name = sys.argv[1], Path(sys.argv[2]), Path.cwd().name
values = json.loads(Path("parameters.json").read_text())
radius, speed = values["radius"], values["speed"]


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
if is_listed("diverge"):
    speed *= 1e9
if is_listed("deaf"):
    speed = 2
rows = ["x,y,wall,u,v" if step == "run" else "x,y,wall"]
for ring in range(4):
    for angle in (2 * math.pi * n / 16 for n in range(16)):
        distance, rise = radius * 1.5**ring, speed * (1 - 1.5**-ring)
        row = [distance * math.cos(angle), distance * math.sin(angle), int(ring == 0)]
        flow = [rise, -0.3 * rise * math.sin(2 * angle) / 1.5**ring]
        rows.append(",".join(map(str, row + flow if step == "run" else row)))
Path("flow.csv").write_text("\n".join(rows) + "\n")
if step == "run" and is_listed("crash"):
    sys.exit("crashed after writing")
