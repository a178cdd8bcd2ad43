"""What the user is told of a split's rollouts."""

import math
from collections.abc import Iterator, Mapping, Sequence

from hpc_train.problems.rollouts.recording import Recording
from hpc_train.runfiles.headline import REL_L2, of_quantities
from hpc_train.runfiles.names import HEADLINE
from hpc_train.util.plotting.style import counted

_NAMES_SHOWN = 10
_LASTING = {
    "time_mean_error": "mean over time",
    "rms_error": "RMS field",
    "spectrum_error": "energy spectrum",
    "frequency_error": "frequency",
}


def describe_blow_ups(blown_up: Sequence[tuple[str, int]], total: int) -> str:
    """From the name of each rollout that blew up, and the step in which it did."""
    shown = ", ".join(f"{name} in step {step}" for name, step in blown_up[:_NAMES_SHOWN])
    more = f", and {len(blown_up) - _NAMES_SHOWN} more" if len(blown_up) > _NAMES_SHOWN else ""
    return f"{len(blown_up)} of {counted(total, 'rollout')} blew up and stopped: {shown}{more}."


def describe_scores(
    means: Mapping[str, float],
    split: str,
    of: Recording,
    count: int,
    start: int,
    known: int,
    steps: int,
) -> Iterator[str]:
    """For `count` rollouts of `steps` steps from the frame `start`, with a truth for `known`."""

    def share(name: str) -> str:
        return f"{100 * means[f'{name}_{split}']:.3g}%"

    def is_known(name: str) -> bool:
        return not math.isnan(means.get(f"{name}_{split}", math.nan))

    what = (
        f"{split}: {counted(count, 'rollout')} of up to {counted(steps, 'step')} from frame {start}"
    )
    if not is_known(HEADLINE):
        yield f"{what}. There is nothing to score."
        return
    yield f"{what}, with a truth for {known}." if known < steps else f"{what}."
    yield (
        f"  {HEADLINE} {share(HEADLINE)}{of_quantities(means, split, '.2%')}; persistence has "
        f"{share(f'{HEADLINE}_persistence')}, and the time mean {share(f'{HEADLINE}_time_mean')}. "
        f"{REL_L2} {share(REL_L2)}, VRMSE {means[f'vrmse_{split}']:.3g}."
    )
    lasting = (f"{text} {share(name)}" for name, text in _LASTING.items() if is_known(name))
    yield f"  Errors of what lasts: {', '.join(lasting)}."
    if series := [f"{name} {share(name)}" for name in of.contents.series_scores if is_known(name)]:
        yield f"  {', '.join(series)}."
