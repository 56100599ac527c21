"""Kernel learning at scale, solved as a regularized inverse problem."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wellposed.estimators.classifier import KernelClassifier
    from wellposed.estimators.features import KernelFeatures
    from wellposed.estimators.pca import KernelPCA
    from wellposed.estimators.regressor import KernelRegressor
    from wellposed.estimators.sketch import Sketch
    from wellposed.estimators.spectral import SpectralEmbedding
    from wellposed.estimators.structured import StructuredPredictor
    from wellposed.estimators.two_sample import mmd_test
    from wellposed.inverse import solve
    from wellposed.model_file import load

__all__ = [
    "KernelClassifier",
    "KernelFeatures",
    "KernelPCA",
    "KernelRegressor",
    "Sketch",
    "SpectralEmbedding",
    "StructuredPredictor",
    "load",
    "mmd_test",
    "solve",
]

# Imported on first use, so that `wellposed --help` does not wait for scikit-learn.
_MODULES = {
    "KernelClassifier": "estimators.classifier",
    "KernelFeatures": "estimators.features",
    "KernelPCA": "estimators.pca",
    "KernelRegressor": "estimators.regressor",
    "Sketch": "estimators.sketch",
    "SpectralEmbedding": "estimators.spectral",
    "StructuredPredictor": "estimators.structured",
    "load": "model_file",
    "mmd_test": "estimators.two_sample",
    "solve": "inverse",
}
_SUBMODULES = (
    "centers",
    "diagnostics",
    "functionals",
    "kernels",
    "nn",
    "operators",
    "plots",
    "priors",
    "solvers",
)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"wellposed.{_MODULES[name]}"), name)
    if name in _SUBMODULES:
        return import_module(f"wellposed.{name}")
    raise AttributeError(f"module 'wellposed' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
