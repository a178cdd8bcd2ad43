"""Commands as users write them."""

import pytest

from hpc_train.design.solving import solve_all
from hpc_train.util.errors import InputError


@pytest.mark.parametrize(
    "command",
    [
        "sh solve.sh",
        ["sh solve.sh"],
        ["./solve.sh"],
        ["solve.sh"],
        ["sh", "$SCRIPTS/solve.sh"],
        ["sh", "~/solve.sh"],
        "A=1 sh solve.sh > solve.sh.out && test -f flow.csv",
        ["sh", "-c", "for i in 1; do ./solve.sh $i; done"],
    ],
)
def test_a_script_is_found_however_it_is_written(bench, command, monkeypatch):
    for name in ("SCRIPTS", "HOME"):
        monkeypatch.setenv(name, str(bench.folder))
    solver = bench.solver(bench.finish, run=command)
    (bench.folder / "solve.sh").chmod(0o755)
    solver.check(["speed"])
    case = bench.case()
    assert solver.solve(case) == "solved", case.log_tail()


def test_the_cases_own_script_comes_first_and_a_bare_word_stays_as_it_is(bench):
    (bench.folder / "airfoil").mkdir()
    (bench.folder / "template").mkdir()
    (bench.folder / "template/solve.sh").write_text(f'echo "own $1"; {bench.finish}')
    run = ["sh", "solve.sh", "airfoil"]
    solver = bench.solver("exit 1", prepare="cp -r ./template/. .", run=run)
    case = bench.case()
    assert solver.solve(case) == "solved"
    assert case.log_tail() == "own airfoil"


def test_a_pipe_does_not_hide_a_failure(bench):
    solver = bench.solver(f"{bench.finish}; exit 3", run="sh solve.sh | tee out")
    case = bench.case()
    assert solver.solve(case) == "failed"
    assert case.record.reason == "`run` exited with status 3."


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"run": ["simpleFom"]}, "simpleFom, which is neither on PATH nor beside the job file"),
        ({"run": ["sh", "slove.sh"]}, "slove.sh, and there is no such file beside"),
        ({"prepare": ["sh", "/no/mesh.sh"]}, "/no/mesh.sh, and there is no such file"),
        ({"run": ["./solve.sh"]}, "not executable"),
        ({"run": ["./dos.sh"]}, "Windows line ends"),
        ({"run": ["sh", "solve.sh", ">", "log"]}, "`>` needs a shell"),
        ({"run": ["sh", "solve.sh", {"speed": None}]}, "No value is pasted"),
        ({"run": "sh solve.sh --speed {speed}"}, "has {speed}. No value is pasted"),
        ({"run": ["sh", "solve.sh", "$speed"]}, "No value is pasted"),
        ({"run": []}, "give a list of words"),
        ({"format": None}, "`format` must say what `run` writes"),
        ({"format": "pdebench"}, "and not pdebench"),
        ({"grid": "64x64"}, "`grid` does not apply to points"),
        ({"reference": {"speed": "sped"}}, "names sped.*Did you mean 'speed'"),
        ({"inputs": ["Re"]}, "`inputs` names Re"),
        ({"output": "../flow.csv"}, "within a case's own folder"),
        ({"timout": 3}, "Did you mean 'timeout'"),
        ({"run": None}, "`format` needs `run`"),
    ],
)
def test_what_would_fail_every_case_is_refused_first(bench, section, message):
    (bench.folder / "dos.sh").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    (bench.folder / "dos.sh").chmod(0o755)
    with pytest.raises(InputError, match=message):
        bench.solver("", **section).check(["speed"])


def test_a_parameter_cannot_have_the_name_of_a_field(bench):
    with pytest.raises(InputError, match="cannot be named 'p'"):
        bench.solver("").check(["p"])


def test_a_command_gets_the_users_variables_and_none_of_a_launchers(bench, monkeypatch):
    ours = {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "1", "PMIX_RANK": "0"}
    ours |= {"HPC_TRAIN_TRUSTED": "*", "PYTHONSAFEPATH": "1", "OMPI_MCA_ess": "pmi"}
    theirs = {"OMPI_MCA_btl": "self", "SLURM_JOB_NAME": "x", "OMP_NUM_THREADS": "3"}
    for name, value in (ours | theirs).items():
        monkeypatch.setenv(name, value)
    cases = [bench.case("a"), bench.case("b")]
    solve_all(bench.solver(f"env; {bench.finish}"), cases, parallel=2)
    seen = dict(line.partition("=")[::2] for line in cases[0].log.read_text().splitlines())
    assert not ours.keys() & seen.keys()
    assert theirs.items() <= seen.items()
    assert seen["OMPI_MCA_hwloc_base_binding_policy"] == "none"


def test_the_ranks_of_a_case_are_read_from_its_command(bench):
    assert bench.solver("", run="mpirun --bind-to none -np 4 simpleFoam").settings.cores == 4
    assert bench.solver("", run="solver -n 400").settings.cores == 1
