"""From the measurements to the table: medians, spread, paired ratios and targets."""

import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jobs.benchmarks.suite.record import Record, Values

_SCALES = {"%": 100, " ms": 1000}


@dataclass(frozen=True)
class Line:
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


def lines(conditions: Mapping[str, Any]) -> list[Line]:
    ranks = f"{conditions['ranks']} rank{'s' * (conditions['ranks'] > 1)}"
    long, short = (
        f"Test `rel_l2` after {conditions[f'{n}_seconds']:g} s" for n in ("long", "short")
    )
    rate = (f"Samples/s on {ranks}", "throughput", "", "ours")
    alone = ("Samples/s on 1 rank", "throughput", "", "ours_alone")
    paper = ("`paper` preset, training samples/s", "published", "", "ours_training")
    inference = ("`paper` preset, one prediction", "published", " ms", "ours_inference")
    one = ("One prediction", "prediction", " ms", "ours")
    exported = ("The same, exported, in ONNX Runtime", "prediction", " ms", "exported")
    large = f"at {conditions['zoom']} times the side"
    peak = (f"Peak memory {large}", "memory", " GB", "large_peak")
    rise = ("Its rise above the idle process", "memory", " GB", "large_rise")
    waiting = "Waiting for streamed data, of a step"
    schedule = "The published schedule"
    return [
        Line(long, "long", "%", "ours", "FNO", "fno", at_most=0.008, ratio_at_most=0.25),
        Line(short, "short", "%", "ours", "FNO", "fno", at_most=0.015),
        Line(*rate, "Lightning with DDP", "lightning", ratio_at_least=1.1),
        Line(*alone, "A bare loop", "bare", ratio_at_least=0.95),
        Line(*rate, "Bare loops and a barrier", "barrier", ratio_at_least=0.95),
        Line(*rate, f"{conditions['ranks']} times 1 rank", "ours_multiplied"),
        Line(*paper, schedule, "published_training", ratio_at_least=8),
        Line(*inference, schedule, "published_inference", ratio_at_least=10, speed_up=True),
        Line(*one, "FNO", "fno", ratio_at_least=12, speed_up=True),
        Line(*one, "Our solver", "solver", speed_up=True),
        Line(*exported, "FNO", "fno", speed_up=True),
        Line(*peak, "`Pix2PixHD`", "whole_peak", at_most=1.5),
        Line(*rise, "`Pix2PixHD`", "whole_rise", ratio_at_most=1 / 3),
        Line(f"{waiting} on {ranks}", "streaming", "%", "wait", at_most=0.05),
        Line(f"{waiting} on 1 rank", "streaming", "%", "wait_alone", at_most=0.05),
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
            if (row, name) != ("memory", "launch")
        ),
    ]


def cells(line: Line, repeats: Collection[Values]) -> list[str]:
    ours = [values[line.ours] for values in repeats]
    pairs = [
        (values[line.ours], values[line.theirs]) for values in repeats if line.theirs in values
    ]
    ratios = [theirs / own if line.speed_up else own / theirs for own, theirs in pairs]
    targets, held = [], []
    if line.at_most is not None:
        targets.append(f"at most {_number(line.at_most, line.unit)}{line.unit}")
        held.append(statistics.median(ours) <= line.at_most)
    if line.ratio_at_most is not None:
        targets.append(f"at most {line.ratio_at_most:.3g}x")
        held.append(statistics.median(ratios) <= line.ratio_at_most)
    if line.ratio_at_least is not None:
        targets.append(f"at least {line.ratio_at_least:.3g}x")
        held.append(statistics.median(ratios) >= line.ratio_at_least)
    return [
        line.what,
        _spread(ours, line.unit),
        f"{line.against}: {_spread([theirs for _, theirs in pairs], line.unit)}" if pairs else "",
        _spread(ratios, "x") + " as fast" * line.speed_up if pairs else "",
        ", and ".join(targets),
        ("met" if all(held) else "**missed**") if held else "",
    ]


def markdown(record: Record) -> str:
    text = ["| What | Ours | Against | Ratio | Target | Result |", "|---|---|---|---|---|---|"]
    for line in lines(record.conditions):
        if repeats := [own for own in record.of(line.row).values() if line.ours in own]:
            text.append(f"| {' | '.join(cells(line, repeats))} |")
    counts = sorted({len(record.of(line.row)) for line in lines(record.conditions)} - {0})
    text += ["", f"Medians, with the lowest and highest. Repeats: {' or '.join(map(str, counts))}."]
    for sweep in record.of("sweep").values():
        errors = ", ".join(f"{error:.1%} at {rate:g}" for rate, error in sweep["errors"])
        text.append(
            f"FNO's learning rate is {sweep['rate']:g}. Its validation error after "
            f"{sweep['seconds']:g} s was {errors}."
        )
    if busy := sorted({entry["row"] for entry in record.entries if entry["busy"]}):
        text.append(f"The machine was busy with other work for: {', '.join(busy)}.")
    return "\n".join(text) + "\n"


def _number(value: float, unit: str) -> str:
    scaled = value * _SCALES.get(unit, 1)
    return f"{scaled:,.0f}" if scaled >= 100 else f"{scaled:.3g}"


def _spread(values: Sequence[float], unit: str) -> str:
    low, middle, high = (_number(pick(values), unit) for pick in (min, statistics.median, max))
    return f"{middle}{unit}" + f" ({low} to {high})" * (len(values) > 1)
