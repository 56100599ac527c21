"""Everything that is compiled into a tile loop, and nothing that can change without compiling."""

import hashlib
import inspect
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from numba import types
from numba.extending import NativeValue, models, register_model, unbox

from wellposed.engines.cpu.simd import Simd, Vector, processor, register_bytes
from wellposed.kernels.formulas import Formula

# "expanded" is the squared distance as ‖x‖² + ‖z‖² − 2 x·z: half the work of differences, but it cancels.
Method = Literal["expanded", "sqeuclidean", "cityblock", "dot"]


@dataclass(frozen=True)
class Recipe:
    formula: Formula
    method: Method
    bits: int

    @property
    def rows(self) -> int:
        """The rows of a tile, which lives in registers."""
        return 4

    @property
    def vectors(self) -> int:
        """The vectors across a tile. AVX has 16 registers; AVX-512 and Arm have 32."""
        return 2 if register_bytes() == 32 else 4

    @property
    def lanes(self) -> int:
        return 8 * register_bytes() // self.bits

    @property
    def panel(self) -> int:
        """The centres across a tile."""
        return self.vectors * self.lanes

    @property
    def unit(self) -> float:
        """The statistic over what the loop sums. For "expanded" it leaves a Gaussian's exponent in base 2."""
        return -2 * math.log(2) if self.method == "expanded" else 1.0

    def step(self, total: Vector, x: Vector, z: Vector) -> Vector:
        """Add one feature."""
        if self.method in ("dot", "expanded"):
            return total + x * z
        difference = x - z
        return total + (total.simd.abs(difference) if self.method == "cityblock" else difference * difference)

    def finish(self, total: Vector, simd: Simd) -> Vector:
        return self.formula(total * self.unit, simd)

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
    function = recipe.formula.function
    identity = (sources, inspect.getsource(function), recipe.formula.constants, processor())
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:12]
    return RecipeType(recipe, f"{function.__name__}_{recipe.method}_{recipe.bits}_{digest}")


register_model(RecipeType)(models.OpaqueModel)


@unbox(RecipeType)
def _unbox(_type: Any, _object: Any, boxing: Any) -> Any:
    return NativeValue(boxing.context.get_dummy_value())
