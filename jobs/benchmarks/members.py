"""What a study's member costs beyond its training.

python jobs/benchmarks/members.py DATA SCRATCH
"""

import csv
import subprocess
import sys
import time
from pathlib import Path

MEMBERS = 5


def main(data: str, scratch: str) -> None:
    for kind in ("search", "repeat"):
        folder = Path(scratch, kind)
        study = ["study", kind, "--trials", str(MEMBERS), "--study_dir", str(folder)]
        options = ["--data_dir", data, "--max_steps", "1", "--parallel", "1"]
        command = [sys.executable, "-m", "hpc_train", *study, *options]
        marks = []
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout or ():
                if line.startswith("At a time") or " finished after " in line:
                    marks.append(time.time())
        with (folder / "summary.csv").open() as file:
            rows = list(csv.DictReader(file))
        before, after = [], []
        for row, began, ended in zip(rows, marks, marks[1:], strict=False):
            trained = (folder / row["member"] / "status.json").stat().st_mtime
            before.append(trained - float(row["seconds"]) - began)
            after.append(ended - trained)
        for label, values in (("before its training", before), ("after it", after)):
            low, middle, high = (sorted(values)[n] for n in (0, MEMBERS // 2, -1))
            print(f"{kind}, {label}: {middle:.1f} s ({low:.1f} to {high:.1f})")


if __name__ == "__main__":
    main(*sys.argv[1:])
