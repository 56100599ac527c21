"""An operator that is known only by its products: checked, and applied to blocks of real columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from wellposed.data.columns import dots, squares
from wellposed.data.rows import Array
from wellposed.inverse.data import as_complex, as_real
from wellposed.problems.linear import Operator


class Functions(Operator):
    """A LinearOperator. It is given one flat vector at a time, which is all that most are written for."""

    def __init__(self, A: LinearOperator, complex_data: bool, name: str) -> None:
        self._A, self._name, self._takes_complex = A, name, np.dtype(A.dtype).kind == "c"
        rng = np.random.default_rng(0)
        if complex_data and not self._takes_complex:  # The dtype may be that of real unknowns.
            self._takes_complex = np.iscomplexobj(A.matvec(rng.uniform(-2, 2, A.shape[1])))
        try:
            if self._takes_complex:
                # An adjoint that takes the real part says that the unknowns are real.
                pulled = A.rmatvec(as_complex(rng.uniform(-2, 2, 2 * A.shape[0])))
                self.complex_sides = (True, bool(pulled.imag.any()))
            else:
                self.complex_sides = (complex_data, complex_data)
            self.shape = ((1 + self.complex_sides[0]) * A.shape[0], (1 + self.complex_sides[1]) * A.shape[1])
            self._scratch = {size: np.empty(size) for size in self.shape}
            self._check_adjoint(rng)
        except NotImplementedError as error:
            raise ValueError(f"{name} has no adjoint. Give the LinearOperator an rmatvec.") from error

    def forward(self, V: Array) -> Array:
        return self._each(self._matvec, V, self.shape[0])

    def adjoint(self, U: Array) -> Array:
        return self._each(self._rmatvec, U, self.shape[1])

    def descend(self, direction: Array, errors: Array, step_for: Callable[[Array], Any]) -> tuple[Any, Array]:
        if direction.ndim > 1:
            return super().descend(direction, errors, step_for)
        # New arrays of this size cost more than the arithmetic on them.
        image = self._matvec(direction)
        step = step_for(image)
        errors -= np.multiply(image, step, out=self._scratch[len(errors)])
        return step, self._rmatvec(errors)

    def _each(self, function: Callable[[Array], Array], V: Array, length: int) -> Array:
        if V.size == len(V):
            return function(V.reshape(-1)).reshape(length, *V.shape[1:]).copy()
        images = np.empty((length, V.shape[1]))
        for j, v in enumerate(V.T):
            images[:, j] = function(v)
        return images

    def _matvec(self, v: Array) -> Array:
        return self._image(self._A.matvec, v, *self.complex_sides[::-1])

    def _rmatvec(self, u: Array) -> Array:
        return self._image(self._A.rmatvec, u, *self.complex_sides)

    def _image(
        self, function: Callable[[Array], Array], v: Array, from_complex: bool, to_complex: bool
    ) -> Array:
        """Valid until the next call: a function may work in place, or return the same array each time."""
        if not from_complex:
            image = function(self._argument(v))
        elif self._takes_complex:
            image = function(as_complex(v))
        else:
            image = np.array(function(v[0::2].copy())) + 1j * function(v[1::2].copy())
        if to_complex:
            return as_real(image)
        if not from_complex and np.iscomplexobj(image):
            raise ValueError(
                f"{self._name} gives complex values, but its dtype is real. Give it dtype=complex."
            )
        return np.asarray(image.real, dtype=float)

    def _argument(self, v: Array) -> Array:
        if not self._works_in_place and v.flags.c_contiguous and v.flags.writeable:
            return v
        np.copyto(copy := self._scratch[len(v)], v)
        return copy

    def _check_adjoint(self, rng: np.random.Generator) -> None:
        """It also finds out whether the functions need a copy of their argument."""
        u, v = (rng.uniform(-2, 2, size) for size in self.shape)
        self._works_in_place, arguments = False, (u.copy(), v.copy())
        image = self.forward(arguments[1])
        pulled = self.adjoint(arguments[0])
        self._works_in_place = not (np.array_equal(u, arguments[0]) and np.array_equal(v, arguments[1]))
        left, right = dots(image, u), dots(v, pulled)
        tolerance = 1e-3 if self._A.dtype in (np.float32, np.complex64) else 1e-5
        # Either product is about as large as ‖A v‖.
        if abs(left - right) > tolerance * (squares(image) ** 0.5 + squares(pulled) ** 0.5):
            raise ValueError(
                f"{self._name}'s rmatvec is not the adjoint of its matvec: for random u and v, "
                f"⟨A v, u⟩ = {left:.6g} but ⟨v, A* u⟩ = {right:.6g}."
            )
