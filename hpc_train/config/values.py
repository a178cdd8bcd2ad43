"""Types that accept values as people write them on a command line or in a job file."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from hpc_train.util.errors import suggest

MODEL_NAMES = ("AMR_Net", "UNet", "Patched_UNet", "Pix2PixHD")
PLUGIN = r"[^\W\d]\w*(\.\w+)*:\w+"
CLOCK_TIME = r"(?:(?:(\d+)-)?(\d+):)?(\d+):([0-5]?\d)"


def parse_seconds(value: Any) -> Any:
    """Seconds from a number, `MM:SS`, `HH:MM:SS` or `D-HH:MM:SS`."""
    if not isinstance(value, str):
        return value
    if clock := re.fullmatch(CLOCK_TIME, value.strip()):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    try:
        return float(value)
    except ValueError:
        raise ValueError("give seconds or HH:MM:SS") from None


def _names(value: Any) -> Any:
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",") if name.strip()]
    if isinstance(value, list | tuple) and len(set(map(str, value))) < len(value):
        raise ValueError("something is named twice")
    return value


def _renaming(value: Any) -> Any:
    """A mapping from `Ux=u,Uy=v`."""
    if isinstance(value, str | list):
        pairs = [re.split(r"\s*[=:]\s*", str(pair)) for pair in _names(value)]
        if not all(len(pair) == 2 and all(pair) for pair in pairs):
            raise ValueError("give STORED=FIELD, as in Ux=u,Uy=v")
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a stored name is given twice")
        return dict(pairs)
    return value


def _model_name(value: str) -> str:
    if re.fullmatch(PLUGIN, value):
        return value
    for name in MODEL_NAMES:
        if name.lower() == value.lower():
            return name
    raise ValueError(
        f"unknown model; the models are {', '.join(MODEL_NAMES)}, or your own as "
        f"package.module:Name.{suggest(value, MODEL_NAMES)}"
    )


def absolute_path(path: Path) -> Path:
    try:
        return path.expanduser().absolute()
    except RuntimeError:
        raise ValueError(f"no home folder is known for {path.parts[0]}") from None


def _device(value: Any) -> str:
    name = str(value).lower()
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise ValueError("give auto, cpu, cuda or cuda:N")
    return name


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _off(value: Any) -> Any:
    return "none" if value is False or _lower(value) in ("no", "off", "false") else _lower(value)


def _whole(value: Any) -> Any:
    """Lets `1e4` and `"2"` count as whole numbers."""
    try:
        return int(float(value)) if isinstance(value, str) and float(value) % 1 == 0 else value
    except ValueError:
        return value


AnyCase = BeforeValidator(_lower)
MayBeOff = BeforeValidator(_off)
Whole = BeforeValidator(_whole)
Count = Annotated[int, Field(ge=1), Whole]
Index = Annotated[int, Field(ge=0), Whole]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Seconds = Annotated[float, Field(gt=0), BeforeValidator(parse_seconds)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Renaming = Annotated[dict[str, str], BeforeValidator(_renaming)]
Folder = Annotated[Path, AfterValidator(absolute_path)]
ModelName = Annotated[str, AfterValidator(_model_name)]
Device = Annotated[str, BeforeValidator(_device)]
