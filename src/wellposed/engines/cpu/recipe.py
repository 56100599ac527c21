"""Everything that is compiled into a tile loop, and nothing that can change without compiling."""

import hashlib
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from numba import types
from numba.extending import NativeValue, models, register_model, unbox

from wellposed.engines.cpu.simd import processor, register_bytes
from wellposed.kernels.programs import Program

# "expanded" is the squared distance as ‖x‖² + ‖z‖² − 2 x·z: half the work of differences, but it cancels.
Method = Literal["expanded", "sqeuclidean", "cityblock", "dot", "mismatch"]
# The rows of a tile, which lives in registers.
TILE_ROWS = 4


def unit_of(method: Method) -> float:
    """The statistic over what the loop sums. For "expanded" it leaves a Gaussian's exponent in base 2."""
    return -2 * math.log(2) if method == "expanded" else 1.0


def tile_vectors() -> int:
    """The vectors across a tile. AVX has 16 registers; AVX-512 and Arm have 32."""
    return 2 if register_bytes() == 32 else 4


def panel_width(bits: int) -> int:
    """The centres across a tile."""
    return tile_vectors() * 8 * register_bytes() // bits


@dataclass(frozen=True)
class Recipe:
    program: Program  # From the loop's sums to the kernel's value.
    methods: tuple[Method, ...]  # For each term.
    bits: int

    @property
    def _numba_type_(self) -> "RecipeType":
        return _type_of(self)


class RecipeType(types.Dummy):
    """A recipe travels in its argument's type, so that it is known at compile time."""

    def __init__(self, recipe: Recipe, name: str) -> None:
        self.recipe = recipe
        super().__init__(name)


@cache
def _type_of(recipe: Recipe) -> RecipeType:
    # Numba's disk cache watches only the compiled function's own file, so the name covers the rest.
    sources = [Path(__file__).with_name(name).read_bytes() for name in ("recipe.py", "simd.py", "tiles.py")]
    digest = hashlib.sha256(repr((sources, recipe, processor())).encode()).hexdigest()[:16]
    return RecipeType(recipe, f"{recipe.methods[0]}_{recipe.bits}_{digest}")


register_model(RecipeType)(models.OpaqueModel)


@unbox(RecipeType)
def _unbox(_type: Any, _object: Any, boxing: Any) -> Any:
    return NativeValue(boxing.context.get_dummy_value())
