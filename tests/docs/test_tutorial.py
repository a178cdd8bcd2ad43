"""The tutorials work as they are written, and print what they show."""

import os
import re
import shlex
from pathlib import Path

import pytest
from foam_cases import needs_openfoam
from support import ROOT, run, table

AIRFOIL_PAGE = (ROOT / "docs" / "start" / "tutorial.md").read_text("utf-8")
GRID_PAGE = (ROOT / "docs" / "start" / "grid-tutorial.md").read_text("utf-8")
SHOWN_SOURCE = "~/hpc-train"
SHOWN_FOLDER = "/home/you/tutorial"
NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?"


def files_to_save(page):
    """Name and text of each block whose introduction ends in "as `NAME`:"."""
    return re.findall(r"as `([\w.]+)`:\n\n```\w*\n(.*?)```", page, re.DOTALL)


def commands(page):
    """Each `$` line of the console blocks, with the output that is shown below it."""
    sessions = "".join(re.findall(r"```console\n(.*?)```", page, re.DOTALL))
    return [step.split("\n", 1) for step in re.split(r"^\$ ", sessions, flags=re.MULTILINE)[1:]]


def form(output):
    """Numbers and the widths of columns differ between machines. The words may not."""
    return [" ".join(re.sub(NUMBER, "0", line).split()) for line in output.splitlines()]


def has_form(printed, shown):
    """A line of three dots in `shown` stands for any lines."""
    pattern = "".join(
        "(?:.*\n)*" if line == "..." else f"{re.escape(line)}\n" for line in form(shown)
    )
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in form(printed))))


@pytest.mark.parametrize(
    ("printed", "matches"),
    [
        ("Error  2e-05%\nEpoch 1\nEpoch 2\nDone.", True),
        ("Loss 1.5%\nDone.", False),
        ("Error nan%\nDone.", False),
        ("Error 1.5%\nDone.\nWarning: more.", False),
    ],
)
def test_only_numbers_and_omitted_lines_may_differ(printed, matches):
    assert has_form(printed, "Error 1.5%\n...\nDone.") == matches


def follow(page):
    """Does what the page says, compares the output with it, and returns all that was printed."""
    for name, text in files_to_save(page):
        Path(name).write_text(text)
    variables = {
        "CUDA_VISIBLE_DEVICES": "",
        "WM_PROJECT_DIR": os.environ.get("WM_PROJECT_DIR", "/usr/share/openfoam"),
    }
    transcript = ""
    for line, shown in commands(page):
        script = line.replace(SHOWN_SOURCE, shlex.quote(str(ROOT)))
        printed = run("bash", "-o", "pipefail", "-c", script, env=variables, timeout=240)
        printed = printed.replace(str(Path.cwd()), SHOWN_FOLDER)
        assert has_form(printed, shown), f"`{line}` now prints:\n{printed}"
        transcript += printed
    return transcript


def assert_files_are_named_and_written(page, *names):
    for name in names:
        assert f"`{name}`" in page
        assert Path(name).is_file()


def assert_error_is_as_shown(page, transcript):
    test_error = re.compile(rf"Test error \(rel_error\): ({NUMBER})%")
    shown, reached = (float(test_error.search(text)[1]) for text in (page, transcript))
    assert reached == pytest.approx(shown, rel=0.5)


def test_the_grid_tutorial_runs_and_prints_what_it_shows():
    transcript = follow(GRID_PAGE)
    assert_files_are_named_and_written(GRID_PAGE, "data.png", "runs/first/report.html", "body.png")
    assert_error_is_as_shown(GRID_PAGE, transcript)


@needs_openfoam
@pytest.mark.timeout(600)
def test_the_airfoil_tutorial_runs_and_prints_what_it_shows():
    transcript = follow(AIRFOIL_PAGE)
    written = ("data.png", "runs/first/report.html", "forces.csv")
    assert_files_are_named_and_written(AIRFOIL_PAGE, *written)
    assert_error_is_as_shown(AIRFOIL_PAGE, transcript)

    rows = table("forces.csv")
    assert [row["case"] for row in rows] == sorted(os.listdir("airfoils/unsolved"))
    for row in rows:
        solved = Path("airfoils/test", row["case"], "postProcessing/forceCoeffs/0/coefficient.dat")
        drag = float(solved.read_text().splitlines()[-1].split()[1])
        assert float(row["Cd"]) == pytest.approx(drag, rel=0.05)
    warm, cold = map(int, re.findall(r"converged in (\d+) iterations", transcript))
    assert warm < cold
