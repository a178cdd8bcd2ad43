"""Objectives and constraints: arithmetic on named quantities. The text is parsed, and never run."""

import ast
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from hpc_train.util.errors import InputError, suggest

START = "start"  # In a constraint: the value that its quantity has for the starting shape.
THICKNESS = "thickness"
_MOST_CHARACTERS = 300
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS = ("abs", "sqrt", "mean", "min", "max")  # The last three are over the conditions.
_RELATION = re.compile(r"(<=|>=|==|=<|=>|[<>=≤≥])")
_SIGNS = {"<": -1, "<=": -1, "=<": -1, "≤": -1, "=": 0, "==": 0}  # The others mean "at least".
_PERCENT = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*%")


class Expression:
    """Each quantity is one number, or has one for each condition."""

    def __init__(self, text: str, flag: str) -> None:
        self.text, self._flag = text.strip(), flag
        if len(text) > _MOST_CHARACTERS:
            raise InputError(f"{flag} has more than {_MOST_CHARACTERS} characters. Shorten it.")
        plain = _PERCENT.sub(rf"(\1 / 100 * {START})", self.text).replace("^", "**")
        try:
            self._tree = ast.parse(plain.replace("\N{MINUS SIGN}", "-"), mode="eval").body
        except (SyntaxError, ValueError):
            raise self._refusal() from None
        self.names = set(self._names_in(self._tree))

    def _names_in(self, node: ast.expr) -> list[str]:
        """Also refuses all that is not arithmetic."""
        match node:
            case ast.Constant(int() | float() as number) if abs(number) < 1e30:
                return []
            case ast.Name(name):
                return [name]
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return self._names_in(operand)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return self._names_in(left) + self._names_in(right)
            case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
                return self._names_in(argument)
            case ast.Call(ast.Name("thickness"), [ast.Constant(int() | float() as share)], []):
                if not 0 < share < 1:
                    raise InputError(
                        f"{self._flag}: in thickness({share}), give a share of the chord between 0 "
                        "and 1, such as 0.7."
                    )
                return [f"{THICKNESS}({share})"]
        raise self._refusal()

    def _refusal(self) -> InputError:
        return InputError(
            f"{self._flag}: cannot read '{self.text}'. Use names such as Cl, numbers, brackets, "
            f"+ - * / ^, and these functions of one argument: {', '.join(_FUNCTIONS)}."
        )

    def require_known(self, known: Iterable[str]) -> None:
        known = list(known)
        for name in sorted(self.names):
            if name not in known and not name.startswith(f"{THICKNESS}("):
                hint = suggest(name, known)
                if name in ("Cd", "Cl", "Cm"):
                    hint = " It needs reference values, as in --reference speed=1,area=1,length=1."
                main = (own for own in known if not own.endswith(("_pressure", "_friction")))
                raise InputError(f"{self._flag}: {name} is none of {', '.join(main)}.{hint}")

    def __call__(self, values: Mapping[str, Tensor], weights: Tensor) -> Tensor:
        """`weights` are those of the conditions, and add up to 1."""

        def value_of(node: Any) -> Any:
            match node:
                case ast.Constant():
                    return torch.tensor(node.value * 1.0, dtype=torch.float64)  # type: ignore[operator]
                case ast.Name(name):
                    return values[name]
                case ast.UnaryOp(sign, operand):
                    return _OPERATORS[type(sign)](value_of(operand))
                case ast.BinOp(left, sign, right):
                    return _OPERATORS[type(sign)](value_of(left), value_of(right))
            if node.func.id == THICKNESS:
                return values[f"{THICKNESS}({node.args[0].value})"]
            argument = value_of(node.args[0])
            if node.func.id == "mean":
                return (weights * argument).sum()
            return getattr(torch, node.func.id)(argument)

        return torch.as_tensor(value_of(self._tree))


@dataclass(frozen=True)
class Constraint:
    text: str
    quantity: Expression
    sign: int  # 1 if the quantity must be at least the bound, -1 if at most, and 0 if equal to it.
    bound: Expression

    @property
    def names(self) -> set[str]:
        return (self.quantity.names | self.bound.names) - {START}


def split_relations(text: str) -> list[tuple[str, int, str]]:
    """Of `a <= b <= c`, each relation as its left side, its sign, and its right side."""
    parts = _RELATION.split(text)
    signs = (_SIGNS.get(symbol, 1) for symbol in parts[1::2])
    return [
        (a.strip(), s, b.strip()) for s, (a, b) in zip(signs, pairwise(parts[::2]), strict=True)
    ]


def parse_constraints(text: str) -> list[Constraint]:
    """Such as `Cl>=0.4`, `area=100%` or `0.1<=thickness<=0.15`. Commas separate several."""
    flag, found = "--constraint", []
    for part in text.split(","):
        if not (relations := split_relations(part)):
            raise InputError(
                f"{flag} {part.strip()}: compare it with a value, as in 'Cl>=0.4' or 'area=100%'. "
                "Keep the quotes, or the shell takes > and < for itself."
            )
        for left, sign, right in relations:
            quantity, bound = Expression(left, flag), Expression(right, flag)
            if not quantity.names - {START}:
                quantity, sign, bound = bound, -sign, quantity
            if START in quantity.names or not quantity.names:
                raise InputError(
                    f"{flag} {part.strip()}: one side names a quantity, and only the other may "
                    f"have {START} or %, as in 'Cl>=95%'."
                )
            share = _PERCENT.fullmatch(bound.text)
            if share and float(share[1]) < 50 and quantity.text.startswith(THICKNESS):
                value = f"{float(share[1]) / 100:g}"
                raise InputError(
                    f"{flag} {part.strip()}: {bound.text} could be of the chord or of the start's "
                    f"thickness. Write {value}*chord or {value}*{START} in its place."
                )
            words = f"{quantity.text} {('=', '>=', '<=')[sign]} {bound.text}"
            found.append(Constraint(words, quantity, sign, bound))
    return found
