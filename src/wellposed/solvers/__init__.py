"""Regularizers. Each is a short generator of iterates, and one driver runs them all."""

from wellposed.solvers.base import Diverged, Solver
from wellposed.solvers.conjugate import ConjugateGradient
from wellposed.solvers.direct import Direct
from wellposed.solvers.eigenpro import EigenPro
from wellposed.solvers.falkon import Falkon
from wellposed.solvers.gradient import Chebyshev, Landweber, Nesterov
from wellposed.solvers.result import Path, Result, Status
from wellposed.solvers.spectral import IteratedTikhonov, SpectralCutoff
from wellposed.solvers.stochastic import SGD

__all__ = [
    "SGD",
    "Chebyshev",
    "ConjugateGradient",
    "Direct",
    "Diverged",
    "EigenPro",
    "Falkon",
    "IteratedTikhonov",
    "Landweber",
    "Nesterov",
    "Path",
    "Result",
    "Solver",
    "SpectralCutoff",
    "Status",
]

BY_NAME: dict[str, type[Solver]] = {
    "direct": Direct,
    "falkon": Falkon,
    "landweber": Landweber,
    "chebyshev": Chebyshev,
    "nesterov": Nesterov,
    "cg": ConjugateGradient,
    "sgd": SGD,
    "eigenpro": EigenPro,
    "cutoff": SpectralCutoff,
    "iterated_tikhonov": IteratedTikhonov,
}
