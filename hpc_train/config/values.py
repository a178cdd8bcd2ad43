"""The options' types. They accept values as people write them in a command or a job file."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from hpc_train.config.jobfile import parse_inline
from hpc_train.util.errors import suggest

GRID_MODELS = ("AMR_Net", "UNet", "Patched_UNet", "Pix2PixHD", "Spectral")
MESH_MODELS = ("MeshNet", "ModeNet")
MODEL_NAMES = (*GRID_MODELS, *MESH_MODELS)
PLUGIN = r"[^\W\d]\w*(\.\w+)*:\w+"
CLOCK_TIME = r"(?:(?:(\d+)-)?(\d+):)?(\d+):([0-5]?\d)"
TRUTH_WORDS = {"true": True, "yes": True, "false": False, "no": False}
_SECONDS = {"s": 1.0, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600}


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


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _off(value: Any) -> Any:
    return "none" if value is False or _lower(value) in ("no", "off", "false") else _lower(value)


def _axes(value: Any) -> tuple[str, ...]:
    """Axis names in the order x, y, z, or just `none`."""
    listed = _names(value)
    names = sorted(str(_off(n)) for n in (listed if isinstance(listed, list | tuple) else [listed]))
    if names in ([], ["none"]):
        return ("none",)
    if not set(_names(names)) <= {"x", "y", "z"}:
        raise ValueError("give axes such as x,y, or none")
    return tuple(names)


def _whole(value: Any) -> Any:
    """Lets `1e4` and `"2"` count as whole numbers."""
    try:
        return int(float(value)) if isinstance(value, str) and float(value) % 1 == 0 else value
    except ValueError:
        return value


def split_items(value: Any) -> Any:
    """A list or a mapping. Plain text is split at the commas outside brackets."""
    if not isinstance(value, str):
        return value
    if value.lstrip()[:1] in ("[", "{"):
        return parse_inline(value)
    return [item.strip() for item in re.split(r",(?![^\[(]*[\])])", value) if item.strip()]


def _mapping(value: Any) -> Any:
    """A mapping from `a=1,b`, or from a list of such entries and of mappings."""
    value = split_items(value)
    if not isinstance(value, list | tuple):
        return value
    pairs: list[tuple[str, Any]] = []
    for item in value:
        if isinstance(item, dict):
            pairs += item.items()
        else:
            name, equals, text = (part.strip() for part in str(item).partition("="))
            text = re.sub(r"^\((.*)\)$", r"[\1]", text)
            entry = split_items(text) if text[:1] == "[" else text
            pairs.append((name, entry if equals else None))
    if len(dict(pairs)) < len(pairs):
        raise ValueError("something is named twice")
    return dict(pairs)


def _typed(value: Any) -> Any:
    """Read numbers and truth values from text, for arguments that have no declared types."""
    if isinstance(value, dict):
        return {name: _typed(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_typed(entry) for entry in value]
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"[-+]?\d+", value):
        return int(value)
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value):
        return float(value)
    return TRUTH_WORDS.get(value.lower(), value)


def _weights(value: Any) -> Any:
    value = _mapping(value)
    if not isinstance(value, dict):
        return value
    if not value:
        raise ValueError("it names no term")
    return {str(name).removesuffix("_loss"): weight for name, weight in value.items()}


@dataclass(frozen=True)
class Interval:
    amount: float
    unit: str  # steps, epochs or seconds

    @classmethod
    def parse(cls, value: Any) -> Self:
        text = str(value).strip().lower()
        amount, unit = math.nan, "seconds"
        if ":" in text:
            amount = parse_seconds(text)
        elif match := re.fullmatch(r"(\d+\.?\d*(?:e\d+)?)?\s*([a-z]*)", text):
            amount, word = float(match[1] or 1), match[2] or ("epoch" if match[1] else "")
            if word.rstrip("s") in ("step", "epoch") and amount % 1 == 0:
                unit = f"{word.rstrip('s')}s"
            else:
                amount *= _SECONDS.get(word) or _SECONDS.get(word[:-1], math.nan)  # A plural.
        if not 0 < amount < math.inf:
            raise ValueError("give an interval such as 100 steps, 2 epochs or 30 s")
        return cls(amount, unit)

    def __str__(self) -> str:
        return f"{self.amount:.12g} {self.unit}"


def _named(value: Any) -> Any:
    """Each entry as a mapping with `name`, and its arguments beside that."""
    value = split_items(value)
    entries = []
    for item in [value] if isinstance(value, dict) else value:
        entry = {"name": item} if isinstance(item, str) else item
        if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
            raise ValueError("each entry is a name, or a mapping with `name` and its arguments")
        every = {"every": str(Interval.parse(entry["every"]))} if "every" in entry else {}
        entries.append(_typed(entry) | every)
    return entries


def _window(value: Any) -> tuple[int, int]:
    text = ":".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    match = re.fullmatch(r"\s*(\d+)\s*[:,-]\s*(\d+)\s*", text)
    if not match or int(match[1]) > int(match[2]) or not int(match[2]):
        raise ValueError("give the first and the last step, as in 10:20")
    return max(1, int(match[1])), int(match[2])


def matching(pattern: str, advice: str) -> AfterValidator:
    """Refuses text that does not fit `pattern`, with `advice` as the reason."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


def _sources(value: Any) -> Any:
    value = split_items(value)
    entries = value if isinstance(value, list | tuple) else [value]
    return [str(absolute_path(Path(str(entry)))) for entry in entries]


def _decay(value: Any) -> Any:
    """Accepts spellings such as `multi-step` and `on_plateau`."""
    return re.sub(r"^on|[-_ ]", "", value.lower()) if isinstance(value, str) else value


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
Axes = Annotated[tuple[str, ...], BeforeValidator(_axes)]
Renaming = Annotated[dict[str, str], BeforeValidator(_renaming)]
Folder = Annotated[Path, AfterValidator(absolute_path)]
ModelName = Annotated[str, AfterValidator(_model_name)]
_KnownDevice = matching(r"auto|cpu|cuda(:\d+)?", "give auto, cpu, cuda or cuda:N")
Device = Annotated[str, BeforeValidator(lambda value: str(value).lower()), _KnownDevice]
Optimizer = Annotated[
    Literal["muon", "adamw", "adam", "sgd", "rmsprop", "adahessian", "lbfgs"],
    BeforeValidator(lambda value: value.lower().replace("-", "") if type(value) is str else value),
]
Decay = Annotated[
    Literal["linear", "cosine", "constant", "step", "multistep", "exponential", "plateau"],
    BeforeValidator(_decay),
]
Arguments = Annotated[dict[str, Any], BeforeValidator(lambda value: _typed(_mapping(value)))]
Weights = Annotated[dict[str, NonNegative | None], BeforeValidator(_weights)]
Every = Annotated[str, BeforeValidator(lambda value: str(Interval.parse(value)))]
Named = Annotated[tuple[dict[str, Any], ...], BeforeValidator(_named)]
StepWindow = Annotated[tuple[int, int], BeforeValidator(_window)]
Plugin = Annotated[str, matching(PLUGIN, "give package.module:Name")]
Sources = Annotated[tuple[str, ...], BeforeValidator(_sources)]


class Stage(BaseModel):
    """A training stage. None stands for the run's value, or for its own optimiser's default."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    blocks: Names | None = None
    depth: Count | None = None
    lr_decay: Positive = 1.0
    optimizer: Optimizer | None = None
    optimizer_args: Arguments | None = None
    lr: Positive | None = None
    weight_decay: NonNegative | None = None
    scheduler: Decay | None = None
    scheduler_args: Arguments | None = None
    warmup: Fraction | None = None
    n_epochs: Count | None = None
    max_steps: Count | None = None
    time_budget: Seconds | None = None
    share: Positive = 1.0

    @model_validator(mode="before")
    @classmethod
    def _known(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        values = {str(name).replace("-", "_"): value for name, value in values.items()}
        if unknown := [name for name in values if name not in cls.model_fields]:
            name = unknown[0]
            raise ValueError(f"a stage has no setting '{name}'.{suggest(name, cls.model_fields)}")
        return values

    @property
    def has_budget(self) -> bool:
        return bool(self.n_epochs or self.max_steps or self.time_budget)


def _stages(value: Any) -> Any:
    if isinstance(value, str) and value.lower() == "grow":
        return [{"blocks": "grow"}]
    value = split_items(value)
    if not isinstance(value, list | tuple) or not value:
        raise ValueError("give a list of stages, or grow")
    # `adamw,lbfgs` names two stages by their optimisers.
    return [{"optimizer": entry} if isinstance(entry, str) else entry or {} for entry in value]


Stages = Annotated[tuple[Stage, ...], BeforeValidator(_stages)]
