"""SIMD arithmetic on several cells at once, written in Python and emitted as LLVM instructions.

LLVM vectorises a plain loop only if it can cheaply prove that the arrays do not overlap, and gives
up on the 19 arrays of a 3-D lattice.
"""

from dataclasses import dataclass
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]

WIDTH = 8
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
# Allow fused multiply-adds. Nothing is reordered, so no result depends on the vector width.
_FLAGS = ("contract",)


@dataclass(frozen=True)
class Lanes:
    """`WIDTH` float32 values in the function that `builder` is writing."""

    builder: Any
    value: Any

    @classmethod
    def repeat(cls, builder: Any, scalar: Any) -> "Lanes":
        vector = ir.Constant(_VECTOR, ir.Undefined)
        for lane in range(WIDTH):
            vector = builder.insert_element(vector, scalar, ir.IntType(32)(lane))
        return cls(builder, vector)

    @classmethod
    def load(cls, builder: Any, pointer: Any) -> "Lanes":
        return cls(builder, builder.load(builder.bitcast(pointer, _VECTOR.as_pointer()), align=4))

    def store(self, pointer: Any) -> None:
        self.builder.store(self.value, self.builder.bitcast(pointer, _VECTOR.as_pointer()), align=4)

    def __add__(self, other: "Lanes | float") -> "Lanes":
        return self._emit(self.builder.fadd, other)

    def __sub__(self, other: "Lanes | float") -> "Lanes":
        return self._emit(self.builder.fsub, other)

    def __mul__(self, other: "Lanes | float") -> "Lanes":
        return self._emit(self.builder.fmul, other)

    def _emit(self, instruction: Any, other: "Lanes | float") -> "Lanes":
        operand = other.value if isinstance(other, Lanes) else _VECTOR([float(other)] * WIDTH)
        return Lanes(self.builder, instruction(self.value, operand, flags=_FLAGS))
