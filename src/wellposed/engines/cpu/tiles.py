"""Operations on a tile of K that is held in registers: a few rows by one panel of centres.

Each runs at compile time, where its Python loops unroll into straight-line vector code.
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import add
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from wellposed.engines.cpu.recipe import TILE_ROWS, Method, Recipe, panel_width, tile_vectors
from wellposed.engines.cpu.simd import Simd, Vector

Tile: TypeAlias = list[Vector]  # One for each row.
_PREFETCH_BYTES = 8192
# The registers that go through a formula in step. Fewer would wait for each other, and more would spill.
_IN_STEP = 4


class TileType(types.Type):
    def __init__(self, recipe_type: Any) -> None:
        self.recipe = recipe_type.recipe
        super().__init__(f"tile_{recipe_type.name}")


@register_model(TileType)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: TileType) -> None:
        super().__init__(manager, tile, _registers(tile.recipe))


def _registers(recipe: Recipe) -> Any:
    return ir.ArrayType(ir.ArrayType(Simd.register_type(recipe.bits), tile_vectors()), TILE_ROWS)


class Emitter(Simd):
    """Reads and writes Numba's arrays for a recipe."""

    def __init__(self, context: Any, builder: Any, recipe: Recipe) -> None:
        super().__init__(builder, recipe.bits)
        self.context, self.recipe = context, recipe

    def address(self, array: tuple[Any, Any], *index: Any) -> Any:
        kind, value = array
        index = tuple(cgutils.intp_t(i) if isinstance(i, int) else i for i in index)
        handle = self.context.make_array(kind)(self.context, self.builder, value)
        return cgutils.get_item_pointer(self.context, self.builder, kind, handle, index)

    def length(self, array: tuple[Any, Any], axis: int = 0) -> Any:
        handle = self.context.make_array(array[0])(self.context, self.builder, array[1])
        return self.builder.extract_value(handle.shape, axis)

    def panel(self, array: Any, *index: Any) -> Vector:
        return self.load(self.address(array, *index), tile_vectors())

    def each_row(self, first: Any, stride: Any = None) -> list[Any]:
        b, stride = self.builder, stride or cgutils.intp_t(1)
        return [b.add(first, b.mul(cgutils.intp_t(r), stride)) for r in range(TILE_ROWS)]

    def column(self, array: Any, row: Any, column: Any) -> list[Vector]:
        """One entry of each of the tile's rows, in every lane."""
        return [self.broadcast(self.address(array, r, column), tile_vectors()) for r in self.each_row(row)]

    def join(self, parts: Iterable[Vector]) -> Vector:
        return Vector(self, [value for part in parts for value in part.values])

    def formula(self, statistics: Iterable[Sequence[Vector]], constants: Any) -> Tile:
        """The kernel's values, from each row's statistics."""
        program, rows, step = self.recipe.program, list(statistics), _IN_STEP // tile_vectors()
        used = (each.first for each in program.steps if each.operation == "constant")
        values = {number: self.broadcast(self.address(constants, number), _IN_STEP) for number in used}
        tile: Tile = []
        for first in range(0, len(rows), step):
            terms = [self.join(term) for term in zip(*rows[first : first + step], strict=True)]
            (result,) = program.run(terms, values, self)
            tile += (result if isinstance(result, Vector) else self.full(result, _IN_STEP)).split(step)
        return tile

    def unpack(self, kind: Any, value: Any) -> Any:
        if isinstance(kind, TileType):
            rows = cgutils.unpack_tuple(self.builder, value)
            return [Vector(self, cgutils.unpack_tuple(self.builder, row)) for row in rows]
        if isinstance(kind, types.UniTuple):
            return [(kind.dtype, item) for item in cgutils.unpack_tuple(self.builder, value)]
        if isinstance(kind, types.Integer):
            return self.context.cast(self.builder, value, kind, types.intp)
        return kind, value

    def pack(self, tile: Tile) -> Any:
        rows = [cgutils.pack_array(self.builder, row.values) for row in tile]
        return cgutils.pack_array(self.builder, rows)


def operation(emit: Callable[..., Any]) -> Any:
    """Make `emit(emitter, ...)` callable from compiled code, as `emit(recipe, ...)`."""
    returns = emit.__annotations__["return"]

    def declare(_typing: Any, recipe: Any, *kinds: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            emitter = Emitter(context, builder, recipe.recipe)
            result = emit(emitter, *map(emitter.unpack, signature.args[1:], values[1:]))
            return emitter.pack(result) if returns is Tile else result

        scalar = types.float32 if recipe.recipe.bits == 32 else types.float64
        result = TileType(recipe) if returns is Tile else scalar if returns is float else types.void
        return result(recipe, *kinds), generate

    parameters = inspect.signature(emit).parameters.values()
    typing_context = inspect.Parameter("_typing", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    declare.__signature__ = inspect.Signature([typing_context, *parameters])  # type: ignore[attr-defined]
    declare.__name__ = emit.__name__
    return intrinsic(declare)


@operation
def evaluate(
    e: Emitter, X: Any, row: Any, Z: Any, panel: Any, constants: Any, stored: Any, at: Any, stride: Any
) -> Tile:
    """The kernel's values. X, Z and `stored` have an array for each term."""
    terms = zip(e.recipe.methods, X, Z, stored, strict=True)
    sums = [_sum_features(e, method, x, row, z, panel, part, at, stride) for method, x, z, part in terms]
    return e.formula(zip(*sums, strict=True), constants)


def _sum_features(
    e: Emitter, method: Method, X: Any, row: Any, Z: Any, panel: Any, stored: Any, at: Any, stride: Any
) -> Tile:
    """One term's statistic, in its method's unit. `stored` is empty, or holds a part that is known."""
    b, kind = e.builder, TileType(e.recipe._numba_type_)
    # LLVM keeps this variable in registers.
    running = cgutils.alloca_once_value(b, e.pack([e.full(0, tile_vectors())] * TILE_ROWS))

    def accumulate(terms: Iterable[Vector]) -> None:
        totals = e.unpack(kind, b.load(running))
        b.store(e.pack([total + term for total, term in zip(totals, terms, strict=True)]), running)

    last = b.sub(e.length(Z, 1), cgutils.intp_t(1))
    count = b.lshr(last, cgutils.intp_t(1)) if method == "mismatch" else last
    with cgutils.for_range(b, count) as loop:
        xs, z = e.column(X, row, loop.index), e.panel(Z, panel, loop.index, 0)
        if method == "mismatch":
            weight = e.panel(Z, panel, b.add(count, loop.index), 0)
            accumulate(e.where(x, "!=", z, weight) for x in xs)
        elif method in ("dot", "expanded"):
            accumulate(x * z for x in xs)
        else:
            accumulate(e.abs(d) if method == "cityblock" else d * d for d in (x - z for x in xs))
    if method == "expanded":
        # Each point's own norm is its last feature. Added any sooner, it would round every step.
        accumulate(x + e.panel(Z, panel, last, 0) for x in e.column(X, row, last))
    with b.if_then(cgutils.is_not_null(b, e.length(stored))):
        accumulate(e.panel(stored, place) for place in e.each_row(at, stride))
    return e.unpack(kind, b.load(running))


@operation
def load(e: Emitter, strip: Any, at: Any, stride: Any) -> Tile:
    return [e.panel(strip, place) for place in e.each_row(at, stride)]


@operation
def prefetch(e: Emitter, strip: Any, at: Any) -> None:
    """Start reading a tile some way further on in a kept strip."""
    size = TILE_ROWS * panel_width(e.bits) * e.bits // 8
    for offset in range(_PREFETCH_BYTES, _PREFETCH_BYTES + size, 64):
        e.prefetch(e.address(strip, at), offset)


@operation
def store(e: Emitter, tile: Tile, strip: Any, at: Any, stride: Any) -> None:
    for values, place in zip(tile, e.each_row(at, stride), strict=True):
        e.store(values, e.address(strip, place))


@operation
def add_product(e: Emitter, tile: Tile, V: Any, panel: Any, output: Any, sums: Any, row: Any) -> None:
    """sums += tile V, left as one partial sum a lane."""
    v = e.panel(V, panel, output, 0)
    for values, r in zip(tile, e.each_row(row), strict=True):
        place = e.address(sums, output, r, 0)
        e.store(reduce(add, (values * v).split(tile_vectors()), e.load(place)), place)


@operation
def take_sum(e: Emitter, sums: Any, output: Any, row: Any) -> float:
    """Add up the lanes of one partial sum, and clear it."""
    place = e.address(sums, output, row, 0)
    total = e.total(e.load(place))
    e.store(e.full(0), place)
    return total


@operation
def add_adjoint(e: Emitter, tile: Tile, U: Any, row: Any, output: Any, sums: Any, panel: Any) -> None:
    """sums += tileᵀ U."""
    terms = [values * u for values, u in zip(tile, e.column(U, row, output), strict=True)]
    # The old sum comes last, since the tile above may only just have stored it.
    e.store(reduce(add, terms) + e.panel(sums, panel, output, 0), e.address(sums, panel, output, 0))
