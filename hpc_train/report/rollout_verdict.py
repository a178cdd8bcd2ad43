"""The verdict on rollouts: whether they stay bounded, and beat persistence and the time mean."""

from collections.abc import Iterator, Sequence

from hpc_train.report.page import Tile
from hpc_train.runfiles.headline import BLOWN_UP_ERROR, PERSISTENCE, TIME_MEAN, beats
from hpc_train.runfiles.names import BLOWN_UP, HEADLINE
from hpc_train.runfiles.paths import SPLITS
from hpc_train.runfiles.run import HELD_OUT_FIRST, Run
from hpc_train.util.plotting.style import counted, number

_PENALTY = number(BLOWN_UP_ERROR, HEADLINE)
CURVES_CAPTION = (
    "The curves are not comparable: training's error is of short rollouts, which grow during the "
    f"run, and the others are of long ones. There, a rollout that blows up counts as {_PENALTY}."
)
_BASELINES = {"persistence": PERSISTENCE, "the time mean": TIME_MEAN}
_TILES = {
    "persistence": ("Persistence", "the last given frame, held still"),
    "the time mean": ("Time mean", "of the true frames"),
}
_NAMES_SHOWN = 10


def baselines(run: Run, split: str) -> dict[str, float]:
    """Their errors, on the same rollouts as the run's score."""
    found = {name: run.score(split, f"{score}_{{split}}") for name, score in _BASELINES.items()}
    if _span(run, split)[1] < 2:  # The mean of one frame is that frame.
        found["the time mean"] = None
    return {name: error for name, error in found.items() if error}


def verdict(run: Run, split: str, of_quantities: str) -> str:
    sentences = []
    if run.is_usable(split) and (scored := run.predicted.get(split)) and scored.blown_up:
        total = counted(len(scored.scores), f"{split} rollout")
        sentences.append(f"{len(scored.blown_up)} of {total} blew up.")
    if (error := run.score(split)) is None:
        return " ".join([*sentences, f"No {split} rollout is left to score."])
    sentences.append(
        f"{split.capitalize()} error ({HEADLINE}): {_share(error)}, {_extent(run, split)}."
        + of_quantities
    )
    for name, baseline in baselines(run, split).items():
        if not beats(error, baseline):
            sentences.append(f"The model is no better than {name} ({_share(baseline)}).")
        elif error:
            gain = f"{baseline / error:.1f} times as much"
            sentences.append(f"{name.capitalize()} scores {_share(baseline)}, {gain}.")
    if split == "train":
        sentences.append("No held-out trajectories were scored.")
    return " ".join(sentences)


def _extent(run: Run, split: str) -> str:
    """Which rollouts a score is of."""
    start, steps = _span(run, split)
    share = run.score(split, f"{BLOWN_UP}_{{split}}")
    if not run.scores_whole_rollouts(split):
        text = f"over rollouts of about {counted(steps, 'step')} during training"
        return f"{text}, of which {share:.0%} blew up and count as {_PENALTY}" if share else text
    if not (scored := run.predicted.get(split)):
        return "over whole rollouts"
    count = counted(len(scored.ranked), "other rollout" if share else "rollout")
    return f"over {count} of up to {counted(steps, 'step')} from frame {start}"


def _span(run: Run, split: str) -> tuple[int, int]:
    """The first predicted frame of the scored rollouts, and their number of steps."""
    if run.scores_whole_rollouts(split) and (scored := run.predicted.get(split)):
        files = scored.predictions
        return int(files.attributes["start"]), int(files.column("true_frame_count").max(initial=0))
    start = run.attributes.get("history_frames", 0) * _stride(run)
    return start, round(run.best.get(f"rollout_steps_{split}", 0))


def _stride(run: Run) -> int:
    return int((run.inference_attributes | run.attributes).get("time_stride", 1))


def sources(run: Run, splits: Sequence[str]) -> str:
    """A note for a table of these splits' scores."""
    known = (split for split in splits if run.score(split) is not None)
    return " ".join(f"The {split} scores are {_extent(run, split)}." for split in known)


def tiles(run: Run, split: str) -> list[Tile]:
    steps = counted(_span(run, split)[1], "step")
    detail = f"over up to {steps}" if run.scores_whole_rollouts(split) else f"over about {steps}"
    found = [Tile(f"{split.capitalize()} {HEADLINE}", _share(run.score(split)), detail)]
    if run.is_usable(split) and (scored := run.predicted.get(split)) and scored.blown_up:
        first = f"the first in step {min(scored.blown_up.values())}"
        found.append(Tile("Blown up", f"{len(scored.blown_up)} of {len(scored.scores)}", first))
    elif share := run.score(split, f"{BLOWN_UP}_{{split}}"):
        found.append(Tile("Blown up", f"{share:.0%}", "of the rollouts"))
    for name, error in baselines(run, split).items():
        label, detail = _TILES[name]
        found.append(Tile(label, _share(error), detail))
    return found


def blow_ups(run: Run) -> Iterator[str]:
    """Those of the inference by name, and else those that training has seen."""
    for split in HELD_OUT_FIRST:
        if (scored := run.predicted.get(split)) and scored.blown_up:
            named = [f"{shot} in step {step:,}" for shot, step in scored.blown_up.items()]
            more = f", and {len(named) - _NAMES_SHOWN} more" if named[_NAMES_SHOWN:] else ""
            yield (
                f"{len(named)} of {counted(len(scored.scores), f'{split} rollout')} blew up: "
                f"{', '.join(named[:_NAMES_SHOWN])}{more}. The inference's scores leave them out. "
                "More `input_noise` or a longer `unroll` may help."
            )
        elif share := run.best.get(f"{BLOWN_UP}_{split}"):
            yield (
                f"With the best weights, {share:.0%} of the {split} rollouts blew up during "
                f"training. There, each counts with an error of {_PENALTY}."
            )


def failures(run: Run) -> Iterator[str]:
    if not (split := run.verdict_split) or (error := run.score(split)) is None:
        return
    failed = [name for name, own in baselines(run, split).items() if not beats(error, own)]
    if failed:
        text = f"The model does no better than {' or '.join(failed)} on the {split} split."
        if run.scores_whole_rollouts(split):
            text += (
                " A long rollout that has only lost its phase scores like that too, so see the "
                "error by step, and what lasts."
            )
        yield text


def put_on_one_footing(runs: Sequence[Run]) -> list[str]:
    """Let all runs be scored by inference, or else all by training. Gives remarks on that."""
    scored = [run for run in runs if run.has_rollouts and run.verdict_split]
    remarks = []
    if len({tuple(map(run.scores_whole_rollouts, SPLITS[1:])) for run in scored}) > 1:
        remarks.append(
            "Not all runs have scored predictions of the same splits, so all are judged by the "
            "rollouts that were scored during training. `hpc-train infer` scores whole ones."
        )
        for run in scored:
            run.prefers_whole_rollouts = False
    spans = [(*_span(run, run.verdict_split or ""), _stride(run)) for run in scored]
    if len({(start, steps * stride) for start, steps, stride in spans}) > 1:
        remarks.append(
            "The runs' rollouts differ in their start or their length, so their scores may not "
            "compare. `hpc-train infer` with `--start` and `--steps` gives them the same frames."
        )
    return remarks


def _share(value: float | None) -> str:
    return number(value, HEADLINE)
