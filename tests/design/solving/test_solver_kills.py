"""Kills, stops and time limits lose no finished case, and pass no unfinished one."""

import json
import multiprocessing
import os
import random
import signal
import time

import psutil
import pytest
from support import family, kill_all, wait_for

from hpc_train.design.solving import process, solve_all
from hpc_train.distributed.launch import is_alive

UNTIL_GO = "while ! [ -e ../go ]; do sleep 0.02; done"


@pytest.fixture
def begin(bench):
    """Starts to solve in another process, and returns all its processes once the solver runs."""
    started = []

    def start(solver, case):
        parent = multiprocessing.get_context("fork").Process(target=solver.solve, args=(case,))
        parent.start()
        wait_for(bench.starts)
        started.extend(family(parent))
        return family(parent)

    yield start
    kill_all(started)


def go(bench):
    (bench.folder / "cases/go").touch()


def test_a_solver_that_outlives_its_parent_is_waited_for(bench, begin):
    solver, case = bench.solver(f"{UNTIL_GO}; {bench.finish}"), bench.case()
    begin(solver, case)[0].kill()
    polls = iter(range(10**9))
    assert solver.solve(case, lambda: next(polls) == 10 and go(bench)) == "solved"
    assert len(bench.starts()) == case.record.runs == 1


@pytest.mark.parametrize(("status", "state"), [(0, "solved"), (4, "failed")])
def test_a_solver_that_ends_unwatched_keeps_its_exit_status(bench, begin, status, state):
    solver, case = bench.solver(f"{UNTIL_GO}; {bench.finish}; exit {status}"), bench.case()
    parent, script, *_ = begin(solver, case)
    parent.kill()
    go(bench)
    wait_for(lambda: not is_alive(script))
    assert solver.solve(case) == state
    assert len(bench.starts()) == 1


@pytest.mark.parametrize("spared", [None, "solver", "script"])
def test_a_half_run_case_starts_again_from_its_prepared_state(bench, begin, spared):
    script = f"[ -e flow.csv ] && exit 9; {bench.finish}; echo 2 >> mesh; {UNTIL_GO}"
    solver, case = bench.solver(script, prepare="echo 1 >> mesh"), bench.case()
    processes = begin(solver, case)
    wait_for((case.folder / "flow.csv").exists)
    processes = family(processes[0])
    first = psutil.Process(bench.starts()[0])
    kept = {"solver": first, "script": processes[1]}.get(spared)
    kill_all([own for own in processes[::-1] if own != kept])

    def release_the_second():
        if bench.starts()[1:]:
            assert not is_alive(first)
            go(bench)

    assert solver.solve(case, release_the_second) == "solved"
    assert len(bench.starts()) == 2
    assert (case.folder / "mesh").read_text() == "1\n2\n"


def test_two_processes_never_solve_one_case(bench, begin):
    solver, case = bench.solver(f"{UNTIL_GO}; {bench.finish}"), bench.case()
    begin(solver, case)
    polls = iter(range(10**9))
    assert solver.solve(case, lambda: next(polls) == 3 and go(bench)) == "solved"
    assert len(bench.starts()) == 1


def test_a_solver_on_another_host_is_waited_for_while_it_shows_life(bench, begin, monkeypatch):
    solver, case = bench.solver(f"{UNTIL_GO}; {bench.finish}"), bench.case()
    begin(solver, case)[0].kill()
    monkeypatch.setattr(process, "this_machine", lambda: "another")
    polls = iter(range(10**9))
    assert solver.solve(case, lambda: next(polls) > 5) == "solving"
    go(bench)
    assert solver.solve(case) == "solved"
    assert len(bench.starts()) == 1


def test_a_stop_ends_the_solver_and_fails_no_case(bench):
    script = f"{bench.finish}; trap 'exit 0' TERM; touch ../ready; {UNTIL_GO}"
    solver, cases = bench.solver(script), [bench.case("a"), bench.case("b")]
    solve_all(solver, cases, 1, (bench.folder / "cases/ready").exists)
    assert [case.state for case in cases] == ["new", "new"]
    assert len(bench.starts()) == 1 and not _lives(bench.starts()[0])


def test_a_solver_that_exits_with_0_at_the_jobs_end_is_not_taken_for_solved(bench, begin):
    script = f"trap 'exit 0' TERM; {bench.finish}; {UNTIL_GO}"
    solver, case = bench.solver(script), bench.case()
    parent, shell, *_ = begin(solver, case)
    wait_for((case.folder / "flow.csv").exists)
    wait_for((case.notes / "run/beat").read_text)
    parent.kill()
    for own in shell.children():  # The signal has reached all but the script.
        own.terminate()
    wait_for(lambda: not is_alive(shell))
    go(bench)
    assert solver.solve(case) == "solved"
    assert len(bench.starts()) == 2


@pytest.mark.parametrize(("error", "starts"), [(OSError, 1), (KeyboardInterrupt, 2)])
def test_an_error_of_ours_leaves_the_solver_running_and_an_interrupt_does_not(bench, error, starts):
    def fail_once_it_runs():
        if bench.starts():
            raise error

    solver, case = bench.solver(f"{UNTIL_GO}; {bench.finish}"), bench.case()
    with pytest.raises(error):
        solver.solve(case, fail_once_it_runs)
    go(bench)
    assert solver.solve(case) == "solved"
    assert len(bench.starts()) == starts


def _lives(pid):
    return psutil.pid_exists(pid) and is_alive(psutil.Process(pid))


def test_the_time_limit_ends_every_process_of_a_hung_case_and_the_rest_go_on(bench):
    hang = "trap '' TERM; (setsid sleep 600 & echo $! >> ../starts); echo stuck; sleep 600"
    solver = bench.solver(f"if grep -q 2 parameters.json; then {hang}; fi; {bench.finish}")
    solver = bench.solver(None, **solver.settings.given(), timeout=1.5)
    cases, done = [bench.case("hung", speed=2), bench.case("sound", speed=1)], []
    solve_all(solver, cases, 2, on_done=done.append)
    assert [(case.name, case.state) for case in done] == [("sound", "solved"), ("hung", "failed")]
    assert cases[0].record.reason == "`run` was ended at the time limit of 1.5 s."
    assert cases[0].log_tail().startswith("stuck")
    assert len(bench.starts()) == 3 and not any(map(_lives, bench.starts()))


@pytest.mark.slow
def test_the_time_limit_holds_without_a_parent(bench, begin):
    solver, case = bench.solver("sleep 600", timeout=1), bench.case()
    parent, *others = begin(solver, case)
    parent.kill()
    wait_for(lambda: not any(map(is_alive, others)))
    assert solver.solve(case) == "failed"
    assert "time limit" in case.record.reason and len(bench.starts()) == 1


@pytest.mark.slow
def test_kills_of_the_parent_at_any_moment_repeat_no_run(bench):
    solver = bench.solver(f"sleep 0.05; {bench.finish}", prepare="echo 1 >> mesh")
    cases = [bench.case(f"c{number}", speed=number) for number in range(30)]
    draw, kills = random.Random(0), 0
    while any(case.state not in ("solved", "failed") for case in cases):
        parent = multiprocessing.get_context("fork").Process(
            target=solve_all, args=(solver, cases, 3)
        )
        parent.start()
        time.sleep(draw.uniform(0, 0.3 + 0.01 * kills))
        os.kill(parent.pid, signal.SIGKILL)
        parent.join()
        kills += 1
    assert kills > 3
    assert {case.state for case in cases} == {"solved"}
    assert len(bench.starts()) == len(cases)
    assert {(case.folder / "mesh").read_text() for case in cases} == {"1\n"}
    assert json.loads((cases[7].folder / "parameters.json").read_text()) == {"speed": 7}
