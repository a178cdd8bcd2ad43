"""The public names, their arguments, and every command's flags, as lists of plain facts.

A later release may add facts, and must keep all of an earlier one's. The exception is an argument
that is `required`: a release may drop that fact, and must not add one.
"""

import dataclasses
import inspect
from itertools import count
from typing import Literal, get_args, get_origin

import click

import hpc_train
from hpc_train.cli.main import program
from hpc_train.config.values import Stage
from hpc_train.runs.options import Options
from hpc_train.serving.surrogate import TrainedSurrogate
from hpc_train.slurm.settings import Generation, Resources, Site
from hpc_train.training.hooks import EpochRecord, Observation, View
from hpc_train.training.position import Position
from hpc_train.training.trainer import _BaseTrainer

# Users are handed these, and never build them.
HANDED_OVER = {
    "trainer": _BaseTrainer,
    "surrogate": TrainedSurrogate,
    "view": View,
    "view.epochs[0]": EpochRecord,
    "observation": Observation,
}
DOCUMENTED_POSITION = ("epoch", "step", "stage", "seconds", "rate", "gradient_norm", "best_values")
FILE_KEYS = {
    "options": Options,
    "stages": Stage,
    "slurm": Resources,
    "slurm.generate": Generation,
    "site": Site,
}


def public_surface():
    facts = {"hpc_train": sorted(hpc_train.__all__), "plots": sorted(hpc_train.plots.__all__)}
    for prefix, module in (("hpc_train", hpc_train), ("plots", hpc_train.plots)):
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isclass(value):
                facts |= _members(f"{prefix}.{name}", value)
            if callable(value) and not (inspect.isclass(value) and issubclass(value, Exception)):
                facts[f"{prefix}.{name}()"] = _arguments(value)
    for name, kind in HANDED_OVER.items():
        facts |= _members(name, kind)
    facts["view.position"] = [name for name in DOCUMENTED_POSITION if hasattr(Position(), name)]
    for name, model in FILE_KEYS.items():
        facts[f"keys of {name}"] = [
            fact
            for key, field in model.model_fields.items()
            for fact in (key, *(f"{key}: {choice}" for choice in _choices(field.annotation)))
        ]
    return facts | _commands("hpc-train", program)


def _choices(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _members(name, kind):
    own = {key for base in kind.__mro__ if base.__module__ != "builtins" for key in vars(base)}
    own |= set(getattr(kind, "__annotations__", ()))
    if dataclasses.is_dataclass(kind):
        own |= {field.name for field in dataclasses.fields(kind)}
    public = sorted(key for key in own if not key.startswith("_") or key == "__call__")
    bases = [f"is a {base.__name__}" for base in kind.__mro__[1:] if base.__module__ == "builtins"]
    methods = [key for key in public if inspect.isfunction(getattr(kind, key, None))]
    return {name: public + bases} | {f"{name}.{m}()": _arguments(getattr(kind, m)) for m in methods}


def _arguments(function):
    facts = []
    for place, argument in enumerate(inspect.signature(function).parameters.values()):
        name, kind = argument.name, argument.kind
        if kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            facts.append(kind.description)
            continue
        if kind != argument.KEYWORD_ONLY:
            facts.append(f"{name} at {place}")
        if kind != argument.POSITIONAL_ONLY:
            facts.append(f"{name} by name")
        has_default = argument.default is not argument.empty
        facts.append(f"{name} = {argument.default!r}" if has_default else f"required {name}")
    return facts


def _commands(name, command):
    facts, places = [], count()
    for parameter in command.params:
        if isinstance(parameter, click.Argument):
            label = f"argument {next(places)}"
            facts.append(label)
        else:
            label, value = parameter.opts[0], "" if parameter.is_flag else " VALUE"
            facts += [flag + value for flag in (*parameter.opts, *parameter.secondary_opts)]
        facts += [f"{label} {choice}" for choice in getattr(parameter.type, "choices", ())]
        if parameter.required:
            facts.append(f"required {label}")
    found = {name: facts}
    for word, inner in getattr(command, "commands", {}).items():
        found |= _commands(f"{name} {word}", inner)
    return found


def broken_promises(released, now):
    """What a program written against `released` could trip over."""
    broken = [f"{name} is gone" for name in released if name not in now]
    for name in (name for name in released if name in now):
        lost, added = set(released[name]) - set(now[name]), set(now[name]) - set(released[name])
        broken += [f"{name} lost: {fact}" for fact in lost if not fact.startswith("required ")]
        broken += [f"{name} now has: {fact}" for fact in added if fact.startswith("required ")]
    return sorted(broken)
