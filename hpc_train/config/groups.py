"""Groups of options. Each part of the program declares its own, and is handed only that group."""

from collections.abc import Mapping
from dataclasses import dataclass
from inspect import get_annotations
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hpc_train.util.errors import InputError, suggest

# What may happen to an option when a run is resumed:
#   fixed   It must stay as it is when training resumes. Inference ignores it.
#   model   It must stay as it is in inference too, since the weights' meaning depends on it.
#   free    It may change, since it has no bearing on what is learnt.
#   budget  It may grow.
#   start   It describes one start, so the run neither stores nor inherits it.
Resume = Literal["fixed", "model", "free", "budget", "start"]


@dataclass(frozen=True)
class Traits:
    resume: Resume = "fixed"
    common: bool = False  # `--help` lists it first.
    hidden: bool = False  # `--help` leaves it out.
    is_path: bool = False  # In a job file, `~` and variables in it are expanded.
    defines_score: bool = False  # Scores that differ in it do not compare, so no search varies it.
    default_text: str | None = None  # For `--help`, where the default depends on other options.


def option(default: Any, text: str, resume: Resume = "fixed", **traits: Any) -> Any:
    """Declare an option of a group. `text` is its help, and the rest are its `Traits`."""
    field: Any = Field(default, description=text)
    field.metadata.append(Traits(resume, **traits))
    return field


class OptionGroup(BaseModel):
    """None stands for a value that follows from the data, the launch or the other options."""

    title: ClassVar[str] = ""  # The heading in `--help` and in the manual.
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        validate_default=True,
        protected_namespaces=(),
        defer_build=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], origin: str = "") -> Self:
        """Validate `values`. `origin` names the file that they came from, for messages."""
        where = f"{origin}: " if origin else ""
        for name in values:
            if name not in cls.model_fields:
                hint = suggest(name, cls.model_fields)
                raise InputError(f"{where}unknown option '{name}'.{hint}")
        try:
            return cls(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            raise InputError(where + explain(error)) from None

    @classmethod
    def traits(cls, name: str) -> Traits:
        return next(item for item in cls.model_fields[name].metadata if isinstance(item, Traits))

    @classmethod
    def names(cls, resume: Resume) -> frozenset[str]:
        return frozenset(name for name in cls.model_fields if cls.traits(name).resume == resume)

    @classmethod
    def names_with(
        cls, trait: Literal["common", "hidden", "is_path", "defines_score"]
    ) -> list[str]:
        return [name for name in cls.model_fields if getattr(cls.traits(name), trait)]

    @classmethod
    def groups(cls) -> dict[str, list[str]]:
        """The options' names, by the title of the group that declares them."""
        groups: dict[str, list[str]] = {}
        for group in cls.__mro__:
            if names := [name for name in get_annotations(group) if name in cls.model_fields]:
                groups.setdefault(vars(group)["title"], []).extend(names)
        return groups

    def updated(self, values: Mapping[str, Any]) -> Self:
        """A copy with `values` set, and checked again."""
        return self.parse(self.given() | dict(values))

    def plain(self) -> dict[str, Any]:
        """The values as YAML and checkpoints store them."""
        return self.model_dump(mode="json")

    def given(self) -> dict[str, Any]:
        """The values that were set, as opposed to defaulted."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)


def explain(error: ValidationError) -> str:
    problems = []
    for problem in error.errors():
        text = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        subject = f"{'.'.join(map(str, problem['loc']))} {problem['input']!r}: "
        problems.append((subject if problem["loc"] else "") + text)
    return "\n".join(problems)
