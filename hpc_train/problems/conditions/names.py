"""Recognising angles, Reynolds numbers and force coefficients by their names."""

import re
from collections.abc import Collection

_ANGLE = r"(?:angle(?:[ _]?of[ _]?attack)?|alpha|alfa|\u03b1|aoa|attack|incidence)"
_ANGLE_INPUT = rf"(?:\w+_)?(?:{_ANGLE}|theta|pitch)(?:_?(?:deg|degrees|rad|radians))?"
_STREAM = r"(?:inflow|inlet|in|inf|infty|freestream|free_stream|stream|wind)"
_ACROSS = rf"v|v_?0|v_?{_STREAM}|(?:u|v|vel|velocity|{_STREAM})_?y(?:_?{_STREAM})?|{_STREAM}_?v"
_COEFFICIENTS = {"Cd": "d|drag", "Cl": "l|lift", "Cm": "m|moment"}


def is_angle(name: str) -> bool:
    """Whether it is a usual name of the angle of attack."""
    return bool(re.fullmatch(_ANGLE, name, re.IGNORECASE))


def may_state_angle(name: str) -> bool:
    """Whether an input of this name could be an angle, or the inflow's component across x."""
    return bool(re.fullmatch(f"{_ANGLE_INPUT}|{_ACROSS}", name, re.IGNORECASE))


def is_reynolds(name: str) -> bool:
    return name.lower() in ("re", "reynolds")


def coefficient(usual: str, names: Collection[str]) -> str | None:
    """The one of `names` that stands for `Cd`, `Cl` or `Cm`, such as `drag_coefficient`."""
    letter, word = _COEFFICIENTS[usual].split("|")
    pattern = rf"c_?{letter}|{word}_?coef(?:f|ficient)?"
    found = (name for name in names if re.fullmatch(pattern, name, re.IGNORECASE))
    return usual if usual in names else next(found, None)
