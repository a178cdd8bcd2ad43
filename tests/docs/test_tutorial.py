"""The tutorial works as it is written, and prints what it shows."""

import re
import shlex
from pathlib import Path

import pytest
from support import ROOT, run

PAGE = (ROOT / "docs" / "start" / "tutorial.md").read_text("utf-8")
SHOWN_FOLDER = "/home/you/tutorial"
NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?"


def files_to_save():
    """Name and text of each block whose introduction ends in "as `NAME`:"."""
    return re.findall(r"as `([\w.]+)`:\n\n```\w*\n(.*?)```", PAGE, re.DOTALL)


def commands():
    """Each `$` line of the console blocks, with the output that is shown below it."""
    sessions = "".join(re.findall(r"```console\n(.*?)```", PAGE, re.DOTALL))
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


def test_the_tutorial_runs_and_prints_what_it_shows():
    for name, text in files_to_save():
        Path(name).write_text(text)
    transcript = ""
    for line, shown in commands():
        printed = run(*shlex.split(line), env={"CUDA_VISIBLE_DEVICES": ""}, timeout=240)
        printed = printed.replace(str(Path.cwd()), SHOWN_FOLDER)
        assert has_form(printed, shown), f"`{line}` now prints:\n{printed}"
        transcript += printed

    for name in ("data.png", "runs/first/report.html", "body.png"):
        assert f"`{name}`" in PAGE
        assert Path(name).is_file()
    test_error = re.compile(rf"Test error \(rel_error\): ({NUMBER})%")
    shown, reached = (float(test_error.search(text)[1]) for text in (PAGE, transcript))
    assert reached == pytest.approx(shown, rel=0.5)
