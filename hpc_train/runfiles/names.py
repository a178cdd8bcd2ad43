"""The names, long names and units of the scores and timings in result files."""

import re
from collections.abc import Sequence

from hpc_train.util.quantities import quantities

HEADLINE = "rel_error"  # The error by which a run is judged.
HEADLINE_BASELINE = "rel_error_mean_field"
BLOWN_UP = "blown_up"  # Of a rollout: 1 if it blew up. Of a split: the share of such rollouts.
# The errors of the loads on a mesh's wall, such as `Cd_error` or `force_pressure_error`.
LOAD_ERROR = r"(?:force|Cd|Cl|Cm)(?:_pressure|_friction)?_error"

_PART = "(?:_(pressure|friction))?"
_SPLIT = "(?:_(train|validation|test))?"
_OF_ROLLOUTS = {"rel_error": "relative error", "rel_l2": "relative L2 error", "vrmse": "VRMSE"}
_BASELINES = {"persistence": "the last given frame", "time_mean": "the true frames' mean"}
# A name's pattern, its long name and its unit. Parts after a ";" are left out if they are empty.
_MEANINGS = (
    (r"seconds_(.+)", "this rank's time: {0}", "s"),
    (
        rf"rel_error_mean_field{_SPLIT}(?:_(.+))?",
        "relative error of the mean training field; {0}; {1}",
        "1",
    ),
    *(
        (rf"{name}_{forecast}{_SPLIT}", f"{text} of {what}; {{0}}", "1")
        for name, text in _OF_ROLLOUTS.items()
        for forecast, what in _BASELINES.items()
    ),
    (rf"time_mean_error{_SPLIT}", "relative error of the mean over time; {0}", "1"),
    (rf"rms_error{_SPLIT}", "relative error of the RMS fluctuation; {0}", "1"),
    (rf"spectrum_error{_SPLIT}", "relative error of the energy spectrum; {0}", "1"),
    (rf"frequency_error{_SPLIT}", "relative error of the dominant frequency; {0}", "1"),
    (rf"strouhal_error{_SPLIT}", "relative error of the lift's frequency; {0}", "1"),
    (rf"(.+)_(mean|amplitude)_error{_SPLIT}", "relative error of the {1} of {0}; {2}", "1"),
    (rf"blown_up{_SPLIT}", "share of rollouts that blew up; {0}", "1"),
    (rf"rollout_steps{_SPLIT}", "steps per rollout; {0}", "1"),
    (r"frame_count", "number of predicted frames", "1"),
    (r"true_frame_count", "number of frames that have a truth", "1"),
    (rf"rel_error{_SPLIT}", "relative error, mean over the quantities; {0}", "1"),
    (rf"rel_error{_SPLIT}_(.+)", "relative error; {0}; {1}", "1"),
    (rf"(drag|lift)_error{_SPLIT}", "error of the pressure {0}, without friction; {1}", "1"),
    (rf"force{_PART}_error{_SPLIT}", "relative error of the force vector; {0}; {1}", "1"),
    (rf"Cd{_PART}_error{_SPLIT}", "relative error of the drag coefficient; {0}; {1}", "1"),
    (rf"Cl{_PART}_error{_SPLIT}", "absolute error of the lift coefficient; {0}; {1}", "1"),
    (rf"Cm{_PART}_error{_SPLIT}", "absolute error of the moment coefficient; {0}; {1}", "1"),
    (rf"rel_l2_mean_field{_SPLIT}", "relative L2 error of the mean training field; {0}", "1"),
    (rf"rel_l2{_SPLIT}(?:_(.+))?", "relative L2 error; {0}; {1}", "1"),
    (rf"log_loss{_SPLIT}_(.+)_Lv(\d+)", "{1} on level {2}; {0}", "1"),
    (rf"loss{_SPLIT}(?:_(.+))?", "loss; {0}; {1}", "1"),
    (rf"samples{_SPLIT}", "number of samples; {0}", "1"),
    (rf"coverage{_SPLIT}", "share of fluid cells within the 90% interval; {0}", "1"),
    (rf"spearman{_SPLIT}", "rank correlation of spread and error; {0}", "1"),
    (r"spread", "the members' standard deviation, relative to the size of their mean", "1"),
    (r"memory_(reserved|alloc)", "this rank's peak memory: {0}", "GB"),
    (r"step", "updates made", "1"),
    (r"(learning_rate|stage|segment|seed|balance_.+)", "{0}", "1"),
    (r"((?:\w+_error|vrmse|divergence|seam_jump)(?:_train|_validation|_test)?)", "{0}", "1"),
    (r"seconds", "training time", "s"),
)
_LOADS = (
    ("force_([xyz])", "force along {0}", "unknown"),
    ("moment_([xyz])", "moment about {0}", "unknown"),
    ("Cd", "drag coefficient", "1"),
    ("Cl", "lift coefficient", "1"),
    ("Cm", "moment coefficient", "1"),
    ("frequency", "dominant frequency, in cycles per unit of time", "unknown"),
    ("strouhal", "Strouhal number", "1"),
    ("estimated_error", "the run's own estimate of rel_error", "1"),
    ("Cp", "pressure coefficient", "1"),
    ("Cf_([xyz])", "friction coefficient along {0}", "1"),
)
_OF_PREDICTED_CASES = {
    "continuity_residual": "least relative change that frees the predicted velocity of divergence",
    "outside_training": "1 where geometry or parameters lie outside the training data",
    "solver_steps": "the solver's steps on its finest grid",
    "solver_residual": "the solver's last relative change in a unit of time",
    "drag_coefficient": "drag coefficient of the solver's flow",
    "lift_coefficient": "lift coefficient of the solver's flow",
}


def error_names(
    targets: Sequence[str], stem: str = HEADLINE, numbers: Sequence[str] = ()
) -> list[str]:
    """The names of the mean error and of each quantity's. `stem` may contain `{split}`."""
    return [stem, *(f"{stem}_{quantity.name}" for quantity in quantities(targets, numbers))]


def load_attributes(name: str) -> dict[str, str]:
    """Of a load or of a wall's coefficient. A force is in the data's own units."""
    for pattern, text, units in _LOADS:
        if match := re.fullmatch(pattern + _PART, name):
            *parts, part = match.groups()
            long_name = text.format(*parts) + (f", from {part}" if part else "")
            return {"long_name": long_name, "units": units}
    return {"long_name": name, "units": "unknown"}


def attributes_of(name: str) -> dict[str, str]:
    """A variable's netCDF attributes. The units of a user's own metric or monitor are unknown."""
    if name in _OF_PREDICTED_CASES:
        return {"long_name": _OF_PREDICTED_CASES[name], "units": "1"}
    if name.endswith("_by_step"):
        whole = attributes_of(name.removesuffix("_by_step"))
        return whole | {"long_name": f"{whole['long_name']}, of each frame"}
    for pattern, text, units in _MEANINGS:
        if match := re.fullmatch(pattern, name):
            parts = text.format(*(part or "" for part in match.groups())).split("; ")
            return {"long_name": ", ".join(filter(None, parts)), "units": units}
    return {"long_name": name.replace("_", " "), "units": "unknown"}
