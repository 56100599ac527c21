"""Values, derivatives and integrals of a function. They go wherever rows go, in `fit` and in `predict`."""

from wellposed.data.functionals import Functionals
from wellposed.functionals.collocation import collocate
from wellposed.functionals.equations import Equation
from wellposed.functionals.linear import derivative, integral, laplacian, stack, value

__all__ = ["Equation", "Functionals", "collocate", "derivative", "integral", "laplacian", "stack", "value"]
