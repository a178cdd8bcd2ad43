"""Running a campaign on this machine: its cases side by side, and each round's training."""

import os
import tempfile
import time
from pathlib import Path

import psutil

from hpc_train.design.campaign import steps
from hpc_train.design.campaign.progress import case_line, plan_text, progress_text, round_line
from hpc_train.design.campaign.ranges import training_points
from hpc_train.design.campaign.request import CampaignRequest, resolve, saving
from hpc_train.design.campaign.screening import FIRST_FAILURES
from hpc_train.design.solving import Case, Solver, solve_all
from hpc_train.distributed import console, mailbox, stop_signals
from hpc_train.distributed.console import progress, say
from hpc_train.distributed.launch import usable_cores
from hpc_train.distributed.spawn import end_ranks, exit_status, start_ranks
from hpc_train.runfiles.campaign import Campaign, Round
from hpc_train.runfiles.paths import RunPaths
from hpc_train.runfiles.status import read_status
from hpc_train.studies.local import last_error
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError, RunError
from hpc_train.util.lock import RunLock

_POLL_SECONDS = 0.05


def check_here(request: CampaignRequest) -> None:
    """For `--dry_run`. One case is prepared in a temporary folder, and none is solved."""
    campaign = resolve(request)
    solver = steps.solver_of(campaign)
    solver.check(campaign.ranges)
    say(plan_text(campaign))
    if campaign.rounds:
        say(progress_text(campaign))
    elif solver.settings.prepare or solver.settings.is_builtin:
        name, values = next(training_points(campaign.ranges, campaign.seed, []))
        with tempfile.TemporaryDirectory(prefix="hpc_train-") as scratch:
            if solver.prepare(case := Case.create(Path(scratch, name), values)) == "failed":
                raise InputError(
                    f"The first case, {values}, could not be prepared. {case.record.reason}\n"
                    + case.log_tail()
                )
            geometry = "a" if solver.candidate(case) else "no"
        say(
            f"The first case can be prepared, and then has {geometry} geometry for a model to read."
        )


def run_here(
    request: CampaignRequest,
    parallel: int | None = None,
    solver: Solver | None = None,
    *,
    in_process: bool = False,
) -> Campaign:
    """Run until it finishes or is stopped. `in_process` trains on one rank in this process."""
    solver = solver or Solver(request.solver)
    if not (wanted := resolve(request)).finished:
        solver.check(wanted.ranges)
    cores = min(len(usable_cores()), psutil.cpu_count(logical=False) or len(usable_cores()))
    parallel = parallel or max(1, cores // solver.settings.cores)
    with saving(request) as (campaign, lock):
        say(f"{plan_text(campaign)} {parallel} at a time.")
        stop_signals.catch_signals()
        try:
            if reason := _LocalCampaign(campaign, solver, lock, parallel, in_process).run():
                say(f"Stopped ({reason}). Repeat the command to go on.")
        finally:
            stop_signals.release_signals()
    say(f"\n{progress_text(campaign)}")
    return campaign


class _LocalCampaign:
    def __init__(
        self, campaign: Campaign, solver: Solver, lock: RunLock, parallel: int, in_process: bool
    ) -> None:
        self._campaign, self._solver, self._lock = campaign, solver, lock
        self._parallel, self._in_process = parallel, in_process
        self._requests = stop_signals.StopRequests(RunPaths(campaign.root).stop, lock.token)
        self._reason: str | None = None
        self._warned: set[str] = set()

    def run(self) -> str | None:
        """Returns why it stopped early, if it did."""
        campaign = self._campaign
        while not campaign.finished and not self._should_stop():
            if not (current := campaign.open_round):
                steps.choose(campaign, self._solver, self._parallel, self._should_stop)
            elif current.state == "chosen":
                self._solve(current)
            else:
                self._train(current)
        return None if campaign.finished else self._reason

    def _should_stop(self) -> bool:
        if self._lock.is_lost:
            raise RunError(f"Another command has taken over {self._campaign.root}.")
        self._reason = self._reason or self._requests.reason()
        return bool(self._reason)

    def _solve(self, current: Round) -> None:
        campaign, solver = self._campaign, self._solver
        # Cases that have failed in an earlier start come last, in case their values were the cause.
        cases = sorted(steps.unsolved(campaign), key=lambda case: case.log.is_file())
        first = {case.name for case in cases[: max(FIRST_FAILURES, self._parallel)]}
        is_hopeless = False

        def note_outcomes(_: object = None) -> None:
            nonlocal is_hopeless
            for entry in steps.record_outcomes(campaign, solver):
                say(case_line(campaign, entry))
            states = {own.state for own in current.cases if own.name in first}
            has_worked = any(own.state == "solved" for own in campaign.cases())
            is_hopeless = states == {"failed"} and not has_worked

        def should_stop() -> bool:
            return is_hopeless or self._should_stop()

        note_outcomes()
        if cases:
            say(f"Round {current.number}: solving {len(cases)} cases.")
        solve_all(solver, cases, self._parallel, should_stop, note_outcomes)
        if is_hopeless:
            steps.halt_if_all_failed(campaign)
        steps.collect(campaign, solver)

    def _train(self, current: Round) -> None:
        campaign = self._campaign
        run = RunPaths(campaign.root / current.run)
        if not steps.scores_folder(campaign):
            say(f"Round {current.number}: training on {len(campaign.solved('train'))} cases.")
            if self._in_process:
                from hpc_train.design.campaign.training import train_round

                train_round(campaign)
                console.log_to(None)
            else:
                self._launch(run)
        if steps.close_round(campaign):
            say(round_line(campaign, current))
        elif not self._should_stop():  # As by max_wall_time, or by `stop` on the round's own run.
            self._reason = read_status(run.status).get("reason") or "its training was stopped"

    def _launch(self, run: RunPaths) -> None:
        make_folder(run.root)
        output, root = run.root / "output.txt", self._campaign.root
        with tempfile.TemporaryDirectory(prefix="hpc_train-") as scratch, output.open("ab") as log:
            box, start = os.path.join(scratch, "ranks"), log.tell()
            command = ["-m", "hpc_train", "study", "round", str(root)]
            ranks = start_ranks(command, self._campaign.ranks, box, output=log)
            try:
                with progress("Training") as show:
                    while (status := exit_status(ranks)) is None:
                        if self._should_stop() and not mailbox.read("stop", box):
                            mailbox.post("stop", str(self._reason), box)
                        now = read_status(run.status)
                        if used := now.get("seconds"):
                            show(used / (used + (now.get("seconds_left") or 0)), "")
                        time.sleep(_POLL_SECONDS)
            finally:
                end_ranks(ranks)
            refusal = mailbox.read("refused", box)
        self._repeat_warnings(output.read_bytes()[start:].decode(errors="replace"))
        kept = "The solved cases are kept: repeat the command, with other options if need be."
        if refusal:
            raise InputError(f"{run.root.name} cannot train: {refusal}\n{kept}")
        if status and not self._should_stop():
            now = read_status(run.status)
            cause = now["reason"] if now.get("state") == "failed" else last_error(output, start)
            cause = cause or f"It ended with status {status}."
            raise RunError(f"The training of {run.root.name} failed. {cause}\nSee {output}. {kept}")

    def _repeat_warnings(self, output: str) -> None:
        """Nobody reads a round's output while all seems well. Each warning is shown once."""
        for line in output.splitlines():
            if line.startswith("Warning:") and line not in self._warned:
                self._warned.add(line)
                say(line)
