"""From the measurements to the table: medians, spread, paired ratios and targets."""

import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jobs.benchmarks.suite.record import Record, Values, budgets
from jobs.benchmarks.suite.search import described

_SCALES = {"%": 100, " ms": 1000}
_MOST_PEERS = 5


@dataclass(frozen=True)
class Line:
    """`against` may name the row's values in braces. Those of the row's peers count among them."""

    what: str
    row: str
    unit: str
    ours: str
    against: str = ""
    theirs: str = ""
    at_most: float | None = None  # For our median.
    ratio_at_most: float | None = None
    ratio_at_least: float | None = None
    speed_up: bool = False  # The ratio is theirs over ours, where otherwise it is ours over theirs.

    is_further_peer: bool = False  # Such a line is left out where fewer peers were run.


def lines(conditions: Mapping[str, Any]) -> list[Line]:
    """Each has its own `what`, by which the manual's table knows it."""
    seconds = {name: f"after {own:g} s" for name, own in budgets(conditions).items()}
    return [*_grid_errors(seconds), *_costs(conditions), *_mesh_and_rollout_errors(seconds)]


def _beside_peers(
    what: str, row: str, unit: str, score: str, *, further: bool = False, **targets: Any
) -> Iterator[Line]:
    for n in range(_MOST_PEERS if further else 1):
        own = f"{what}, beside peer {n + 1}" if n else what
        against = f"{{peer{n}_name}} ({{peer{n}_options}})"
        extra = {"is_further_peer": True} if n else targets
        yield Line(own, row, unit, score, against, f"peer{n}_{score}", **extra)


def _grid_errors(seconds: Mapping[str, str]) -> list[Line]:
    long, short = (f"Grids: test error {seconds[budget]}" for budget in ("long", "short"))
    scarce = f"{long}, from a quarter of the flows"
    finer = ("Grids: test error on twice the side", "finer", "%", "rel_l2")
    airfoils = f"Unseen airfoils {seconds['airfoils']}"
    best = {"at_most": 0.0035, "ratio_at_most": 0.25}
    return [
        *_beside_peers(long, "long", "%", "rel_l2", further=True, **best),
        *_beside_peers(short, "short", "%", "rel_l2", further=True, at_most=0.0055),
        Line(f"{long}, near walls", "long", "%", "near_wall_error", at_most=0.04),
        Line(scarce, "scarce", "%", "rel_l2", at_most=0.0063),
        Line(*finer, "On the training grid", "own_grid", ratio_at_most=1.5),
        Line(f"{airfoils}: velocity", "airfoils", "%", "rel_error_velocity", at_most=0.035),
        Line(f"{airfoils}: pressure", "airfoils", "%", "rel_error_p", at_most=0.14),
    ]


def _mesh_and_rollout_errors(seconds: Mapping[str, str]) -> Iterator[Line]:
    for budget in ("short", "long"):
        for name, unit, score in (
            ("velocity", "%", "rel_error_velocity"),
            ("wall pressure", "%", "rel_error_p_wall"),
            ("wall shear", "%", "rel_error_tau"),
            ("Cd", "%", "Cd_error"),
            ("Cl, absolute", "", "Cl_error"),
        ):
            what, further = f"Meshes {seconds[budget]}: {name}", name in ("velocity", "Cd")
            yield from _beside_peers(what, f"mesh_{budget}", unit, score, further=further)
    for name, score in (("test error", "rel_l2"), ("blown up, and left out", "blown_up")):
        yield from _beside_peers(f"Rollouts {seconds['rollout']}: {name}", "rollout", "%", score)


def _costs(conditions: Mapping[str, Any]) -> list[Line]:
    ranks = f"{conditions['ranks']} rank{'s' * (conditions['ranks'] > 1)}"
    rate, alone = f"Samples/s on {ranks}", ("throughput", "", "ours_alone")
    many, times = ("throughput", "", "ours"), f"{conditions['ranks']} times 1 rank"
    paper = ("`paper` preset, training samples/s", "published", "", "ours_training")
    inference = ("`paper` preset, one prediction", "published", " ms", "ours_inference")
    one = ("prediction", " ms", "ours")
    exported = ("One prediction, exported to ONNX Runtime", "prediction", " ms", "exported")
    refine = ("Solving with `--refine`", "refine", " ms", "refined")
    every = "Every patch"
    equal = "Every patch, both after {steps:,} steps on {flows} flows of {grid}"
    large = f"at {conditions['zoom']} times the side"
    peak = (f"Peak memory {large}", "memory", " GB", "large_peak")
    rise = (f"Memory that a step adds {large}", "memory", " GB", "large_rise")
    waiting = "Waiting for streamed data, of a step"
    schedule = "The published schedule"
    return [
        *(
            line
            for where, row, most in (
                ("on the large grid", "adaptive", 0.25),
                ("on the set's grid", "adaptive_small", None),
            )
            for line in (
                Line(
                    f"An adaptive step {where}",
                    row,
                    " ms",
                    "adaptive_step",
                    every,
                    "every_step",
                    ratio_at_most=most,
                ),
                Line(
                    f"Adaptive test error {where}",
                    row,
                    "%",
                    "adaptive_error",
                    equal,
                    "every_error",
                    ratio_at_most=1.1,
                ),
            )
        ),
        Line(*refine, "A cold start", "cold", ratio_at_most=0.5),
        Line(rate, *many, "Lightning with DDP", "lightning", ratio_at_least=1.1),
        Line(f"{rate}, beside bare loops", *many, "With a barrier", "barrier", ratio_at_least=0.95),
        Line(f"{rate}, beside 1 rank", *many, times, "ours_multiplied", ratio_at_least=0.9),
        Line("Samples/s of a lone rank", *alone, "A bare loop", "bare", ratio_at_least=0.95),
        Line(*paper, schedule, "published_training", ratio_at_least=8),
        Line(*inference, schedule, "published_inference", ratio_at_least=10, speed_up=True),
        Line("One prediction", *one, "FNO", "fno", ratio_at_least=12, speed_up=True),
        Line("One prediction, beside solving", *one, "Our solver", "solver", speed_up=True),
        Line(*exported, "FNO", "fno", speed_up=True),
        Line(*peak, "`Pix2PixHD`", "whole_peak", at_most=1.5),
        Line(*rise, "`Pix2PixHD`", "whole_rise", ratio_at_most=0.2),
        Line(f"{waiting} on {ranks}", "streaming", "%", "wait", at_most=0.05),
        Line(f"{waiting} of a lone rank", "streaming", "%", "wait_alone", at_most=0.05),
        Line("The first epoch's wait, with the workers' start", "streaming", " s", "first_wait"),
        Line("`hpc-train --help`", "startup", " s", "help", at_most=0.5),
        Line(f"Launch to first step on {ranks}", "startup", " s", "launch", at_most=10),
        *(
            Line(f"{what} {how}", row, unit, f"{grown}_{name}", against, f"{usual}_{name}")
            for how, row, grown, against, usual in (
                ("at ten times the samples", "streaming", "tenfold", "The set itself", "usual"),
                (large, "memory", "large", "The set's own grid", "small"),
            )
            for what, unit, name in (
                ("Launch to first step", " s", "launch"),
                ("A step", " ms", "step"),
                ("Peak memory", " GB", "peak"),
            )
            if row != "memory" or name == "step"
        ),
    ]


def cells(line: Line, repeats: Collection[Values]) -> list[str]:
    ours = [values[line.ours] for values in repeats]
    pairs = [
        (values[line.ours], values[line.theirs]) for values in repeats if line.theirs in values
    ]
    ratios = [
        theirs / own if line.speed_up else own / theirs for own, theirs in pairs if own and theirs
    ]
    against = dict.fromkeys(line.against.format(**own) for own in repeats if line.theirs in own)
    targets, held = [], []
    if line.at_most is not None:
        targets.append(f"at most {_number(line.at_most, line.unit)}{line.unit}")
        held.append(statistics.median(ours) <= line.at_most)
    if line.ratio_at_most is not None and ratios:
        targets.append(f"at most {line.ratio_at_most:.3g}x")
        held.append(statistics.median(ratios) <= line.ratio_at_most)
    if line.ratio_at_least is not None and ratios:
        targets.append(f"at least {line.ratio_at_least:.3g}x")
        held.append(statistics.median(ratios) >= line.ratio_at_least)
    return [
        line.what,
        _spread(ours, line.unit),
        f"{' or '.join(against)}: {_spread([theirs for _, theirs in pairs], line.unit)}"
        if pairs
        else "",
        _spread(ratios, "x") + " as fast" * line.speed_up if ratios else "",
        ", and ".join(targets),
        ("met" if all(held) else "**missed**") if held else "",
    ]


def measured(record: Record) -> Iterator[list[str]]:
    """The cells of each line that has measurements."""
    for line in lines(record.conditions):
        peers = record.of(f"{line.row}_peers")
        both = (own | peers.get(repeat, {}) for repeat, own in record.of(line.row).items())
        needed = line.theirs if line.is_further_peer else line.ours
        if repeats := [values for values in both if needed in values]:
            yield cells(line, repeats)


def markdown(record: Record) -> str:
    text = ["| What | Ours | Against | Ratio | Target | Result |", "|---|---|---|---|---|---|"]
    text += [f"| {' | '.join(own)} |" for own in measured(record)]
    counts = sorted({len(record.of(line.row)) for line in lines(record.conditions)} - {0})
    text += ["", f"Medians, with the lowest and highest. Repeats: {' or '.join(map(str, counts))}."]
    for row in ("sweep", "mesh_sweep", "rollout_sweep"):
        for sweep in record.of(row).values():
            text += ["", f"The validation errors of {row}, after {sweep['seconds']:g} s each:", ""]
            for name, tried in sweep["trials"].items():
                text += [f"- {name}, {described(options)}: {error:.2%}" for options, error in tried]
    if busy := sorted({entry["row"] for entry in record.entries if entry["busy"]}):
        text.append(f"\nThe machine was busy with other work for: {', '.join(busy)}.")
    return "\n".join(text) + "\n"


def _number(value: float, unit: str) -> str:
    scaled = value * _SCALES.get(unit, 1)
    return f"{scaled:,.0f}" if scaled >= 100 else f"{scaled:.3g}"


def _spread(values: Sequence[float], unit: str) -> str:
    low, middle, high = (_number(pick(values), unit) for pick in (min, statistics.median, max))
    return f"{middle}{unit}" + f" ({low} to {high})" * (len(values) > 1)
