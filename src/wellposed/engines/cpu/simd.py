"""Vector arithmetic that appends LLVM instructions, so that a kernel's formula can run on it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import repeat
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

_I32 = ir.IntType(32)


@cache
def processor() -> tuple[str, str, str]:
    """The architecture, model and features that Numba compiles for."""
    return cpu_target.target_context.codegen().magic_tuple()


def has_feature(name: str) -> bool:
    return f"+{name}" in processor()[2].split(",")


def register_bytes() -> int:
    return 64 if has_feature("avx512dq") else 32 if has_feature("avx") else 16


@cache
def _exp2_polynomial(degree: int, low: float) -> list[float]:
    """Coefficients of 2ᶠ for f in [low, low + 1], highest first, and exactly 1 at zero."""
    f = low + (1 + np.cos(np.linspace(0, np.pi, 256))) / 2
    powers = np.vander(f, degree + 1)[:, :-1] / np.exp2(f)[:, None]
    wanted = -np.expm1(-f * math.log(2))
    fit = np.linalg.lstsq(powers, wanted)[0]
    fit += np.linalg.lstsq(powers, wanted - powers @ fit)[0]
    return [*fit, 1.0]


class Simd:
    """Makes vectors of one precision. It is also the library that a program runs on."""

    def __init__(self, builder: Any, bits: int) -> None:
        self.builder, self.bits = builder, bits
        self.type = self.register_type(bits)
        self.lanes = self.type.count

    @staticmethod
    def register_type(bits: int) -> Any:
        return ir.VectorType(ir.FloatType() if bits == 32 else ir.DoubleType(), 8 * register_bytes() // bits)

    def constant(self, number: float) -> Any:
        return self.type([float(np.float32(number) if self.bits == 32 else number)] * self.lanes)

    def full(self, number: float, registers: int = 1) -> "Vector":
        return Vector(self, [self.constant(number)] * registers)

    def load(self, address: Any, registers: int = 1) -> "Vector":
        places = [self._at(address, offset) for offset in range(registers)]
        return Vector(self, [self.builder.load(at, align=self.bits // 8, typ=self.type) for at in places])

    def store(self, vector: "Vector", address: Any) -> None:
        for offset, value in enumerate(vector.values):
            self.builder.store(value, self._at(address, offset), align=self.bits // 8)

    def prefetch(self, address: Any, offset_bytes: int) -> None:
        """Ask for a cache line. This cannot fault, wherever it points."""
        byte = self.builder.bitcast(address, cgutils.voidptr_t)
        to_read, into_l2, data = _I32(0), _I32(2), _I32(1)
        place = self.builder.gep(byte, [_I32(offset_bytes)])
        self._call("llvm.prefetch.p0", ir.VoidType(), place, to_read, into_l2, data)

    def broadcast(self, address: Any, registers: int) -> "Vector":
        first = self.builder.insert_element(self.type(ir.Undefined), self.builder.load(address), _I32(0))
        zeros = ir.VectorType(_I32, self.lanes)([0] * self.lanes)
        return Vector(self, [self.builder.shuffle_vector(first, first, zeros)] * registers)

    def total(self, x: "Vector") -> Any:
        scalar, name = self.type.element, f"llvm.vector.reduce.fadd.v{self.lanes}f{self.bits}"
        return self._call(name, scalar, scalar(0), *x.values, fastmath=("reassoc",))

    def each(self, instruction: Callable[..., Any], *operands: "Vector | float") -> "Vector":
        """One instruction on each register in turn."""
        columns = [o.values if isinstance(o, Vector) else repeat(self.constant(o)) for o in operands]
        return Vector(self, [instruction(*values) for values in zip(*columns, strict=False)])

    def abs(self, x: "Vector") -> "Vector":
        return self.each(partial(self._generic, "fabs"), x)

    def sqrt(self, x: "Vector") -> "Vector":
        # An expanded squared distance can round to just below zero.
        if register_bytes() < 64 or self.bits == 64:
            return self.each(partial(self._generic, "sqrt"), self.where(x, ">", 0, x))
        # One Newton step takes the 14-bit estimate to full precision, in a third of the instruction's time.
        inverse = self.each(lambda x: self._avx512("rsqrt14", x, rounds=False), x)
        root = x * inverse
        return self.where(x, ">", 0, root + (x - root * root) * (inverse * 0.5))

    def exp2(self, power: "Vector") -> "Vector":
        """2ˣ for x ≤ 0. Tiny values become zero, since products with them would be slow subnormals."""
        value = self._exp2_avx512(power) if register_bytes() == 64 else self._exp2(power)
        return self.where(power, ">", -40 if self.bits == 32 else -200, value)

    def where(self, x: "Vector", comparison: str, y: "Vector | float", value: "Vector") -> "Vector":
        """The value where the comparison of x with y holds, and zero elsewhere."""
        b = self.builder
        return self.each(
            lambda x, y, *ways: b.select(b.fcmp_ordered(comparison, x, y), *ways), x, y, value, 0
        )

    def _exp2(self, power: "Vector") -> "Vector":
        b, mantissa_bits = self.builder, 23 if self.bits == 32 else 52
        integers = ir.VectorType(ir.IntType(self.bits), self.lanes)

        def scale(fraction: Any, rounded: Any) -> Any:
            exponent = b.shl(b.bitcast(rounded, integers), integers([mantissa_bits] * self.lanes))
            return b.bitcast(b.add(b.bitcast(fraction, integers), exponent), self.type)

        # Adding this rounds to a whole number, and leaves it in the lowest bits.
        rounder = 1.5 * 2**mantissa_bits
        rounded = power + rounder
        return self.each(scale, self._polynomial(power - (rounded - rounder), low=-0.5), rounded)

    def _exp2_avx512(self, power: "Vector") -> "Vector":
        round_down = _I32(9)
        fraction = self.each(lambda x: self._avx512("reduce", x, round_down), power)
        return self.each(partial(self._avx512, "scalef"), self._polynomial(fraction, low=0), power)

    def _avx512(self, name: str, *operands: Any, rounds: bool = True) -> Any:
        name = f"llvm.x86.avx512.{'mask.' * rounds}{name}.{'ps' if self.bits == 32 else 'pd'}.512"
        every_lane, current_rounding = ir.IntType(self.lanes)(-1), [_I32(4)] * rounds
        return self._call(name, self.type, *operands, self.constant(0), every_lane, *current_rounding)

    def _polynomial(self, f: "Vector", low: float) -> "Vector":
        value: Any
        value, *rest = _exp2_polynomial(5 if self.bits == 32 else 11, low)
        for coefficient in rest:
            value = self.each(partial(self._generic, "fmuladd"), value, f, coefficient)
        return value

    def _at(self, address: Any, offset: int) -> Any:
        place = self.builder.gep(address, [_I32(offset * self.lanes)])
        return self.builder.bitcast(place, self.type.as_pointer())

    def _generic(self, name: str, *operands: Any) -> Any:
        return self._call(f"llvm.{name}.v{self.lanes}f{self.bits}", self.type, *operands)

    def _call(self, name: str, result: Any, *operands: Any, **options: Any) -> Any:
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, operands, **options)


@dataclass(frozen=True)
class Vector:
    """Some registers. They move in step, so that neighbouring instructions never wait for each other."""

    simd: Simd
    values: list[Any]

    def split(self, count: int) -> list["Vector"]:
        values, step = self.values, len(self.values) // count
        return [Vector(self.simd, values[start : start + step]) for start in range(0, len(values), step)]

    def _combine(self, instruction: str, other: "Vector | float") -> "Vector":
        # "contract" lets a product and a sum become one fused multiply-add.
        return self.simd.each(
            partial(getattr(self.simd.builder, instruction), flags=("contract",)), self, other
        )

    def __add__(self, other: "Vector | float") -> "Vector":
        return self._combine("fadd", other)

    def __sub__(self, other: "Vector | float") -> "Vector":
        return self._combine("fsub", other)

    def __mul__(self, other: "Vector | float") -> "Vector":
        return self._combine("fmul", other)

    def __truediv__(self, other: "Vector | float") -> "Vector":
        return self._combine("fdiv", other)

    def __rtruediv__(self, other: float) -> "Vector":
        return self.simd.full(other, len(self.values)) / self

    __radd__, __rmul__ = __add__, __mul__
