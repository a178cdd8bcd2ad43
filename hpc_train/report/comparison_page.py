"""The page of several runs, side by side."""

from collections.abc import Sequence

from hpc_train.problems.rollouts.report.by_step import runs_by_step
from hpc_train.report import curves, rollout_verdict, timing
from hpc_train.report.findings import findings
from hpc_train.report.page import Page, Tile, as_text, table_of
from hpc_train.report.run_page import notes
from hpc_train.report.sample_errors import draw_distribution
from hpc_train.report.verdict import baseline_tiles, by_quantity, score_tiles, verdict
from hpc_train.runfiles.headline import REL_L2_CAVEAT, rel_l2_misleads
from hpc_train.runfiles.names import BLOWN_UP, HEADLINE
from hpc_train.runfiles.paths import SPLITS
from hpc_train.runfiles.run import ERROR, HELD_OUT_FIRST, L2_ERROR, Run, label_of, of_split
from hpc_train.util.plotting.sections import Plot, Section, Table
from hpc_train.util.plotting.style import counted, duration, is_share, number

# Runs that differ in one of these do different work per sample.
_WORK_ATTRIBUTES = ("data_fingerprint", "model_name", "parameters", "device")
_WORK_OPTIONS = ("task", "optimizer", "precision", "compile", "losses", "stages", "validate_every")


def comparison_page(runs: Sequence[Run]) -> Page:
    remarks_on_rollouts = rollout_verdict.put_on_one_footing(runs)
    sections = [
        Section("Runs", tables=[_overview(runs), _differences(runs)]),
        runs_by_step(runs if _are_alike(runs) else ()),
        Section("Learning", plots=learning_plots(runs) + _distribution(runs)),
        _time(runs),
    ]
    page = Page(f"{len(runs)} runs", " · ".join(r.name for r in runs), *_verdict(runs), sections)
    page.findings = [f"{run.name}: {text}" for run in runs for text in findings(run)]
    page.findings[:0] = remarks_on_rollouts
    if len({run.attributes.get("data_fingerprint") for run in runs} - {None}) > 1:
        page.findings.insert(0, "The runs' data or splits differ, so their scores may not compare.")
    remarks: dict[str, list[str]] = {}
    for run in runs:
        for text in notes(run):
            remarks.setdefault(text, []).append(run.name)
    page.notes = [f"{', '.join(names)}: {text}" for text, names in remarks.items()]
    return page


def _verdict(runs: Sequence[Run]) -> tuple[str, list[Tile]]:
    """The best run is chosen on validation if possible, so that its test score stays unbiased."""
    scored = [run for run in runs if run.verdict_split]
    if misleading := [run.name for run in scored if run.is_misleading]:
        return (
            f"These runs are not ranked, since only rel_l2 is known of {', '.join(misleading)}. "
            f"{REL_L2_CAVEAT} Run `hpc-train infer` again there."
        ), []
    metrics = {run.headline for run in scored}
    if metrics == {ERROR, L2_ERROR}:  # Such runs predict one vector, and all record rel_l2.
        metrics = {L2_ERROR}
    metric = metrics.pop() if len(metrics) == 1 else None
    shared = [
        split
        for split in HELD_OUT_FIRST
        if all(r.score(split, metric) is not None or r.scores_whole_rollouts(split) for r in scored)
    ]
    if metric not in (ERROR, L2_ERROR, "loss_{split}") or not shared or not _are_alike(scored):
        return "These runs have no error in common to rank them by.", []
    by = "validation" if "validation" in shared else shared[0]
    # The error of whole rollouts leaves out those that blew up, so their share decides first.
    blown_up = {run: run.has_rollouts and run.score(by, f"{BLOWN_UP}_{{split}}") for run in scored}
    best = min(scored, key=lambda run: (blown_up[run] or 0, run.score(by, metric) or 0))
    split = best.verdict_split or by
    score = number(best.score(split, metric), metric)
    tiles = [
        Tile(f"{split.capitalize()} {label_of(metric)}", score, best.name),
        *baseline_tiles([best], split),
        Tile("Its time", duration(best.seconds), counted(best.ranks, "rank")),
    ]
    text = f"{best.name} has the lowest {by} {label_of(metric)}, and scores {score} on {split}."
    if best.has_rollouts:
        among = "Of the runs with the fewest blow-ups, " if any(blown_up.values()) else ""
        text = f"{among}{best.name} has the lowest {by} {label_of(metric)}. {verdict(best)}"
        return text, [tiles[0], *score_tiles(best)[1:], tiles[-1]]
    return text + by_quantity([best], split), tiles


def _are_alike(runs: Sequence[Run]) -> bool:
    """Whether the runs predict the same quantities, so that their errors can be compared."""
    kinds = {(run.has_rollouts, frozenset(own.name for own in run.quantities)) for run in runs}
    return len(kinds) <= 1


def _overview(runs: Sequence[Run]) -> Table:
    scores = [(r.headline, split) for r in runs for split in SPLITS if r.score(split) is not None]
    rows = [
        {
            "run": run.name,
            **{f"{split} {label_of(m)}": number(run.score(split, m), m) for m, split in scores},
            **_baselines(run, runs),
            "best epoch": run.best_epoch,
            "time": duration(run.seconds),
            "ranks": run.ranks,
            "restarts": run.restarts,
            "memory [GB]": number(max(timing.peak_memory(run).values(), default=None)),
            "inference": duration(timing.latency(run)),
            "state": ": ".join(filter(None, (run.state, run.status.get("reason")))),
        }
        for run in runs
    ]
    return table_of("runs", "Scores of the best weights", rows)


def _baselines(run: Run, runs: Sequence[Run]) -> dict[str, str]:
    """One run's cells, in the columns that any of the runs needs."""
    split = run.verdict_split or "test"
    values: dict[str, float | None] = {other.baseline_name: None for other in runs}
    values[run.baseline_name] = run.baseline(split)
    if any(other.has_rollouts for other in runs):
        values["time mean"] = rollout_verdict.baselines(run, split).get("the time mean")
        values["blown up"] = run.score(split, f"{BLOWN_UP}_{{split}}")
    return {name: number(value, HEADLINE) for name, value in values.items()}


def _differences(runs: Sequence[Run]) -> Table:
    names = dict.fromkeys(name for run in runs for name in run.options if name != "run_dir")
    known = [run.options for run in runs if run.options]
    rows = [
        [name, *(as_text(run.options.get(name)) for run in runs)]
        for name in names
        if any(options.get(name) != known[0].get(name) for options in known)
    ]
    header = ["option", *(run.name for run in runs)]
    return Table("differences", "Options that differ", header, rows, is_text=True)


def learning_plots(runs: Sequence[Run]) -> list[Plot]:
    plots = []
    for place, metric in enumerate(dict.fromkeys(run.metric for run in runs)):
        own = [run for run in runs if run.metric == metric]
        misleads = metric == L2_ERROR and any(rel_l2_misleads(run.targets) for run in own)
        caption = REL_L2_CAVEAT if misleads else ""
        for split in ("validation", "train"):
            if any(len(run.curve(of_split(metric, split))[0]) for run in own):
                for axis in ("epoch", "time"):
                    figure = curves.draw_runs(own, metric, split, by_time=axis == "time")
                    title = f"{split.capitalize()} {label_of(metric)} by {axis}"
                    plots.append(Plot(f"curves_{place}_by_{axis}", title, figure, caption))
                break
    return plots


def _distribution(runs: Sequence[Run]) -> list[Plot]:
    for split in HELD_OUT_FIRST if _are_alike(runs) else ():
        own = (run for run in runs if split in run.scored and run.is_own_data(split))
        groups = {run.name: run.scored[split] for run in own}
        # Relative errors share an axis, but a loss does not share it with them.
        if len({is_share(scored.metric) for scored in groups.values()}) == 1:
            figure = draw_distribution(groups)
            return [Plot("error_distribution", f"Distribution of the {split} errors", figure)]
    return []


def _time(runs: Sequence[Run]) -> Section:
    section = Section("Time", plots=[Plot("time_runs", "Time by phase", timing.draw_runs(runs))])
    groups: dict[str, list[Run]] = {}
    for run in sorted(runs, key=lambda run: run.ranks):
        if run.status.get("samples_per_second"):
            work = [run.attributes.get(name) for name in _WORK_ATTRIBUTES]
            work += [run.options.get(name) for name in _WORK_OPTIONS]
            groups.setdefault(repr(work), []).append(run)
    scaled = [group for group in groups.values() if group[0].ranks != group[-1].ranks]
    for place, group in enumerate(scaled):
        base, ranks = group[0], [run.ranks for run in group]
        paces = [run.status["samples_per_second"] for run in group]
        gains = [pace / paces[0] for pace in paces]
        rows = [
            {
                "run": run.name,
                "ranks": run.ranks,
                "global batch": run.attributes.get("global_batch"),
                "samples/s": f"{pace:,}",
                "speed-up": f"{gain:.2f}",
                "efficiency": f"{gain * base.ranks / run.ranks:.0%}",
            }
            for run, pace, gain in zip(group, paces, gains, strict=True)
        ]
        title = f"Speed-up over {base.name}"
        caption = "By the last segment's samples per second, with evaluation and saving."
        figure = timing.draw_scaling(ranks, gains)
        section.plots.append(Plot(f"speed_up_{place}", title, figure, caption))
        section.tables.append(table_of(f"scaling_{place}", title, rows))
    if not scaled and len({run.ranks for run in runs}) > 1:
        section.text = "No speed-up is given: the runs differ in data, network, device or method."
    return section
