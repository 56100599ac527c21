"""The only classes that a model file can hold.

The names on the left are part of the format and never change. A class may move or be renamed.
"""

from importlib import import_module

CLASSES = {
    "regressor": "estimators.regressor.KernelRegressor",
    "classifier": "estimators.classifier.KernelClassifier",
    "kernel.gaussian": "kernels.Gaussian",
    "kernel.laplacian": "kernels.Laplacian",
    "kernel.linear": "kernels.Linear",
    "kernel.matern": "kernels.Matern",
    "kernel.polynomial": "kernels.Polynomial",
    "kernel.precomputed": "kernels.Precomputed",
    "solver.direct": "solvers.Direct",
    "solver.falkon": "solvers.Falkon",
    "solver.landweber": "solvers.Landweber",
    "solver.chebyshev": "solvers.Chebyshev",
    "solver.nesterov": "solvers.Nesterov",
    "solver.cg": "solvers.ConjugateGradient",
    "solver.sgd": "solvers.SGD",
    "solver.eigenpro": "solvers.EigenPro",
    "solver.cutoff": "solvers.SpectralCutoff",
    "solver.iterated_tikhonov": "solvers.IteratedTikhonov",
    "solver.newton": "solvers.newton.Newton",
    "centers.uniform": "centers.Uniform",
    "centers.leverage_scores": "centers.LeverageScores",
    "centers.pivoted_cholesky": "centers.PivotedCholesky",
    "centers.k_means": "centers.KMeans",
    "posterior": "problems.posterior.Posterior",
    "calibration": "selection.calibration.Calibration",
    "result": "solvers.Result",
    "result.status": "solvers.Status",
    "result.path": "solvers.Path",
    "stream": "estimators.online.Stream",
    "stream.summary": "problems.summary.Summary",
    "table.model": "tables.model.TableModel",
    "table.encoding": "tables.encoding.TableEncoding",
    "table.array_encoding": "tables.encoding.ArrayEncoding",
    "table.number": "tables.columns.Number",
    "table.date": "tables.columns.Date",
    "table.category": "tables.columns.Category",
}


def class_named(name: str) -> type:
    if name not in CLASSES:
        raise LookupError(f"it holds a {name!r}, which this release does not know; upgrade wellposed")
    module, _, attribute = CLASSES[name].rpartition(".")
    return getattr(import_module(f"wellposed.{module}"), attribute)


def name_of(kind: type) -> str | None:
    # The class's own name is compared first, so that saving imports nothing new.
    candidates = (name for name, place in CLASSES.items() if place.endswith(f".{kind.__name__}"))
    return next((name for name in candidates if class_named(name) is kind), None)
