"""The page of one run."""

import json
import re

from hpc_train.report import curves, rollout_verdict, timing
from hpc_train.report.findings import findings
from hpc_train.report.page import Page, Tile, as_text, table_of
from hpc_train.report.sample_errors import add_problem_sections
from hpc_train.report.verdict import quantities_table, score_tiles, verdict
from hpc_train.runfiles.headline import PERSISTENCE, REL_L2_CAVEAT, explained, rel_l2_misleads
from hpc_train.runfiles.names import BLOWN_UP
from hpc_train.runfiles.paths import SPLITS
from hpc_train.runfiles.run import L2_ERROR, Run, label_of, without_split
from hpc_train.util.plotting.sections import Plot, Section, Table
from hpc_train.util.plotting.style import counted, duration, number

_MOST_CURVES = 12
_BOOKKEEPING = re.compile(r"seconds_.*|memory_.*|step|stage|segment|learning_rate")
_REASONS = {
    "running": "this page is a snapshot",
    "interrupted": "its process is gone, or this is a copy",
}


def run_page(run: Run) -> Page:
    page = Page(run.name, _subtitle(run), verdict(run), _tiles(run), [], findings(run))
    add_problem_sections(page, run)
    page.sections += [_learning(run), _time(run), _setup(run)]
    page.notes = notes(run) + page.notes
    return page


def notes(run: Run) -> list[str]:
    found = []
    if run.inference is None and run.has_rollouts:
        found.append(
            "There are no predictions yet. `hpc-train infer` rolls out whole trajectories, and "
            "adds the player, the error by step, the time mean, spectra and frequencies."
        )
    elif run.inference is None:
        lacks_baseline = run.has_relative_error and not run.baseline(run.verdict_split or "test")
        baseline = "the mean-field baseline, " if lacks_baseline else ""
        found.append(
            f"There are no predictions yet. `hpc-train infer` adds {baseline}the errors and plots "
            "of single samples, and the time per prediction."
        )
    if run.inference and not run.is_inference_current:
        found.append(
            f"The predictions are of epoch {run.inference.epoch}, and not of the best weights "
            "that the scores describe. `hpc-train infer` renews the predictions."
        )
    found += [
        f"The {split} predictions are of other data than the run's own {split} split, and score "
        f"{number(float(scored.errors.mean()), scored.metric)}. The plots and errors of "
        "single samples show them; the verdict does not."
        for split, scored in run.scored.items()
        if not run.is_own_data(split)
    ]
    return run.faults + found + old_score_notes(run)


def old_score_notes(run: Run) -> list[str]:
    """Notes on a run that recorded no `rel_error`: an old one, or one with `score_revision` 1."""
    found = []
    if run.metric != run.headline:
        found.append(f"The best weights were chosen by rel_l2, as the curves show. {REL_L2_CAVEAT}")
    if any(scored.rescored for scored in run.scored.values()):
        found.append(
            "The prediction files lack rel_error, so it is computed from their fields. The mean "
            "field is that of the predicted samples themselves, which is harder to beat than the "
            "training samples'. Run `hpc-train infer` again to get that one."
        )
    return found


def _subtitle(run: Run) -> str:
    stored = run.attributes
    samples = counted(count := stored.get("samples_train", 0), "training sample")
    if run.has_rollouts:
        samples = f"{count:,} training {'trajectory' if count == 1 else 'trajectories'}"
    parts = [
        run.options.get("task") or stored.get("model_name"),
        "parameters" in stored and counted(stored["parameters"], "parameter"),
        "samples_train" in stored and samples,
        "device" in stored and f"{counted(run.ranks, 'rank')} on {stored['device']}",
    ]
    return " · ".join(str(part) for part in parts if part)


def _tiles(run: Run) -> list[Tile]:
    status = run.status
    if not (status or run.history.headers):
        return score_tiles(run)
    pace = f"{status['samples_per_second']:,} samples/s" if "samples_per_second" in status else ""
    if run.state == "running" and status.get("seconds_left"):
        pace = f"{duration(status['seconds_left'])} left"
    epochs = max(len(run.history.epochs), status.get("epochs_done", 0))
    steps = f"{counted(status['step'], 'step')} in all" if "step" in status else ""
    return [
        *score_tiles(run),
        Tile("Best epoch", as_text(run.best_epoch), f"of {counted(epochs, 'epoch')}"),
        Tile("Time", duration(run.seconds), pace),
        Tile("Restarts", str(run.restarts), steps),
        Tile("State", run.state, status.get("reason") or _REASONS.get(run.state, "")),
    ]


def scores_table(run: Run) -> Table:
    splits = [s for s in SPLITS if any(run.score(s, m) is not None for m in run.metrics)]
    rows = []
    for metric in run.errors_first(run.metrics):
        values = [run.score(split, metric) for split in splits]
        if any(value is not None for value in values) and not metric.startswith("log_loss"):
            rows.append([explained(label_of(metric)), *(number(v, metric) for v in values)])
    note = rollout_verdict.sources(run, splits) if run.has_rollouts else ""
    return Table("scores", "Scores of the best weights", ["", *splits], rows, note=note)


def _learning(run: Run) -> Section:
    tables = [quantities_table([run], run.verdict_split or "test"), scores_table(run)]
    section = Section("Learning", tables=[table for table in tables if table.rows])
    remarks = [REL_L2_CAVEAT] if run.metric == L2_ERROR and rel_l2_misleads(run.targets) else []
    recorded = run.errors_first(map(without_split, run.history.variables))
    if run.metric in recorded:
        title = f"{label_of(run.metric)} by split"
        caption = "Training values are measured along each epoch, on augmented samples."
        if run.has_rollouts:
            caption = rollout_verdict.CURVES_CAPTION
        section.plots.append(Plot("metric", title, curves.draw_metric(run, run.metric), caption))
    if run.metric != "loss_{split}" and "loss_{split}" in recorded:
        section.plots.append(Plot("loss", "Loss", curves.draw_metric(run, "loss_{split}")))
    if run.step_losses:
        section.plots.append(Plot("steps", "Loss of single steps", curves.draw_steps(run)))
    terms = [name for name in recorded if name.startswith("loss_{split}_")]
    shown = {run.metric, "loss_{split}", f"{PERSISTENCE}_{{split}}"}
    if run.has_rollouts:
        shown.add(L2_ERROR)  # Its curve is much like that of `rel_error`.
        if not any(run.curve(f"{BLOWN_UP}_{split}")[1].any() for split in SPLITS):
            shown.add(f"{BLOWN_UP}_{{split}}")
    if len(terms) == 1:  # A single term is the loss itself.
        shown.update(terms)
    rest = [name for name in recorded if name not in shown and not _BOOKKEEPING.fullmatch(name)]
    if "learning_rate" in recorded:
        rest.append("learning_rate")
    for place, name in enumerate(rest[:_MOST_CURVES]):
        if level := re.fullmatch(r"log_loss_\{split\}_(.+)_Lv(\d+)", name):
            figure = curves.draw_metric(run, name, level[1])
            plot = Plot(f"curve_{place}_level_{level[2]}", f"Loss on level {level[2]}", figure)
        else:
            draw = curves.draw_metric if "{split}" in name else curves.draw_series
            plot = Plot(f"curve_{place}", label_of(name), draw(run, name))
        section.plots.append(plot)
    if hidden := rest[_MOST_CURVES:]:
        remarks.append(f"Recorded, but not drawn: {', '.join(map(label_of, hidden))}.")
    section.text = " ".join(remarks)
    return section


def _time(run: Run) -> Section:
    section = Section("Time and memory")
    if latency := timing.latency(run):
        section.text = f"Inference takes {duration(latency)} per sample on one rank, in batches."
        if run.has_rollouts:
            section.text = (
                f"Inference takes {duration(latency)} per step of a rollout, on one rank."
            )
    if not run.history.epochs:
        return section
    seconds, memory = timing.by_rank(run), timing.peak_memory(run)
    total = sum(float(values.sum()) for values in seconds.values()) or 1
    shares = ", ".join(f"{phase} {values.sum() / total:.0%}" for phase, values in seconds.items())
    of_ranks = f"Of the wall time: {shares}. Monitoring includes rank 0's hooks."
    of_epochs = "The ranks' mean, without hooks and other time. Allreduce includes their waiting."
    section.plots = [
        Plot("time_ranks", "Time per rank", timing.draw_ranks(run), of_ranks),
        Plot("time_epochs", "Time per epoch", timing.draw_epochs(run), of_epochs),
        Plot("memory", "Memory per rank", timing.draw_memory(run)),
    ]
    hosts = {r: h.get("host") for ranks in run.history.headers.values() for r, h in ranks.items()}
    rows = [
        {
            "rank": rank,
            "host": hosts[rank],
            **{f"{phase} [s]": f"{values[place]:,.2f}" for phase, values in seconds.items()},
            "memory [GB]": number(memory[rank]),
        }
        for place, rank in enumerate(run.history.ranks)
    ]
    section.tables = [table_of("ranks", "Ranks", rows, is_folded=len(rows) > 8)]
    return section


def _setup(run: Run) -> Section:
    starts = [
        [
            str(stored.get("segment", "")),
            f"{stored['epoch_start']} to {stored['epoch_end']}"
            if int(stored.get("epoch_end", -1)) >= int(stored["epoch_start"])
            else "none",
            duration(seconds),
            *(as_text(stored.get(key) or None) for key in ("size", "hosts", "slurm_job_id")),
        ]
        for stored, seconds in zip(run.history.segments, run.segment_seconds, strict=True)
    ]
    header = ["segment", "epochs", "time", "ranks", "hosts", "Slurm job"]
    options = [{"option": k, "value": v} for k, v in run.options.items() if v is not None]
    installed = json.loads(run.attributes.get("versions", "{}"))
    versions = [{"package": name, "version": version} for name, version in installed.items()]
    tables = [
        Table("segments", "Starts", header, starts, len(starts) > 8, is_text=True),
        table_of("options", "Options", options, is_folded=True, is_text=True),
        table_of("versions", "Versions", versions, is_folded=True, is_text=True),
    ]
    return Section("Set-up", tables=[table for table in tables if table.rows])
