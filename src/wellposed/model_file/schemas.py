"""What a model file can hold: one line for each thing, apart from the class that holds it in memory.

The name on the left and the saved names of the fields are the format, and never change. To change a class:

- Moved or renamed: change its place.
- A new field: add its name. Earlier files get the constructor's default, which must be the old behaviour.
- A renamed field: write "saved_name:new_name".
- Anything else: add `upgrades={1: function}`, which turns the fields of version 1 into those of version 2.
- Removed: let its place be a function that builds the successor from the fields.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from wellposed.model_file.version_1 import table_model

Fields = dict[str, Any]


@dataclass
class Schema:
    place: str  # The class, within wellposed. It is called with the fields as keywords.
    fields: str = ""  # Separated by spaces. An estimator also saves its attributes that end in "_".
    texts: str = ""  # The fields that are lists of strings, and never become arrays.
    most: dict[str, int] = field(default_factory=dict)  # Limits on the fields that set an amount of work.
    upgrades: dict[int, Callable[[Fields], Fields]] = field(default_factory=dict)

    @property
    def kind(self) -> Any:
        module, _, name = self.place.rpartition(".")
        return getattr(import_module(f"wellposed.{module}"), name)

    @property
    def attributes(self) -> dict[str, str]:
        """Each field's name in memory, by its saved name."""
        return {word.split(":")[0]: word.split(":")[-1] for word in self.fields.split()}


def _with_loss(fields: Fields) -> Fields:
    """Version 1 knew a loss by its name alone. The solver tells which was fitted, whatever was set since."""
    newton = name_of(type(fields["result_"].solver)) == "solver.newton"
    return fields | {"loss_": SCHEMAS["loss.logistic" if newton else "loss.squared"].kind()}


_ESTIMATOR = """kernel loss penalty centers solver fit_intercept tol max_iter early_stopping validation
    scoring time_budget precision device max_memory n_jobs warm_start checkpoint random_state verbose"""
_UNSUPERVISED = "kernel centers device max_memory n_jobs random_state"
_KERNEL = "length_scale linear_map columns warp"
_STOCHASTIC = "step_size batch_size shuffle average"
_NUMBER = "name mean scale missing extremes"

SCHEMAS = {
    "regressor": Schema(
        "estimators.regressor.KernelRegressor",
        f"{_ESTIMATOR} quantile calibrate_std",
        upgrades={1: _with_loss},
    ),
    "classifier": Schema(
        "estimators.classifier.KernelClassifier", f"{_ESTIMATOR} class_weight", upgrades={1: _with_loss}
    ),
    "features": Schema("estimators.features.KernelFeatures", f"{_UNSUPERVISED} n_components method"),
    "features.fourier": Schema("problems.fourier.FourierMap", "kernel origin frequencies amplitudes reach"),
    "pca": Schema("estimators.pca.KernelPCA", f"{_UNSUPERVISED} n_components"),
    "spectral": Schema("estimators.spectral.SpectralEmbedding", f"{_UNSUPERVISED} n_components"),
    "sketch": Schema("estimators.sketch.Sketch", _UNSUPERVISED),
    "sketch.running": Schema(
        "estimators.running.RunningSummary", "kernel centers summary sample n_rows diagonal first_error"
    ),
    "structured": Schema(
        "estimators.structured.StructuredPredictor",
        f"{_UNSUPERVISED} loss penalty fit_intercept validation time_budget",
    ),
    "structured.f1": Schema("outputs.labels.F1", "by_size by_count"),
    "structured.hamming": Schema("outputs.labels.Hamming"),
    "structured.kendall": Schema("outputs.rankings.Kendall", "n_items first"),
    "structured.table": Schema("outputs.table.Table", "loss outputs axes inverse"),
    # Losses
    "loss.squared": Schema("losses.Squared"),
    "loss.logistic": Schema("losses.Logistic"),
    "loss.huber": Schema("losses.Huber", "threshold"),
    "loss.poisson": Schema("losses.Poisson"),
    "loss.quantile": Schema("losses.Quantile", "quantile smoothing"),
    # Kernels
    "kernel.gaussian": Schema("kernels.Gaussian", _KERNEL),
    "kernel.laplacian": Schema("kernels.Laplacian", f"{_KERNEL} p"),
    "kernel.linear": Schema("kernels.Linear", _KERNEL),
    "kernel.matern": Schema("kernels.Matern", f"{_KERNEL} nu"),
    "kernel.polynomial": Schema("kernels.Polynomial", f"{_KERNEL} degree coef0", most={"degree": 10_000}),
    "kernel.periodic": Schema("kernels.Periodic", "length_scale columns period"),
    "kernel.categorical": Schema("kernels.Categorical", "length_scale columns"),
    "kernel.additive": Schema("kernels.Additive", "length_scale columns warp"),
    "kernel.additive_categorical": Schema("kernels.AdditiveCategorical", "length_scale columns"),
    "kernel.constant": Schema("kernels.Constant", "amplitude"),
    "kernel.sum": Schema("kernels.Sum", "kernels"),
    "kernel.product": Schema("kernels.Product", "kernels"),
    "kernel.precomputed": Schema("kernels.Precomputed"),
    "functionals": Schema("data.functionals.Functionals", "points directions terms weights blocks names"),
    # Solvers
    "solver.direct": Schema("solvers.Direct"),
    "solver.refined": Schema("solvers.direct.Refined"),
    "solver.falkon": Schema("solvers.Falkon", "preconditioner_rows neighbors"),
    "solver.landweber": Schema("solvers.Landweber", "step_size"),
    "solver.chebyshev": Schema("solvers.Chebyshev", "step_size nu"),
    "solver.nesterov": Schema("solvers.Nesterov", "step_size beta"),
    "solver.cg": Schema("solvers.ConjugateGradient", "norm"),
    "solver.sgd": Schema("solvers.SGD", _STOCHASTIC),
    "solver.eigenpro": Schema("solvers.EigenPro", f"{_STOCHASTIC} rank preconditioner_rows"),
    "solver.cutoff": Schema("solvers.SpectralCutoff"),
    "solver.iterated_tikhonov": Schema("solvers.IteratedTikhonov"),
    "solver.newton": Schema("solvers.newton.Newton", "preconditioner_rows refresh_after"),
    "solver.gauss_newton": Schema("functionals.collocation.GaussNewton"),
    # Centres
    "centers.uniform": Schema("centers.Uniform", "count"),
    "centers.leverage_scores": Schema("centers.LeverageScores", "count"),
    "centers.pivoted_cholesky": Schema("centers.PivotedCholesky", "count"),
    "centers.k_means": Schema("centers.KMeans", "count"),
    # Uncertainty
    "posterior": Schema(
        "uncertainty.posterior.Posterior",
        "penalty signal noise shares spectrum directions is_local far_variance",
    ),
    "spread": Schema("uncertainty.spread.Spread", "terms offset reach shape"),
    "spread.term": Schema("uncertainty.noise.Term", "column knots values"),
    "spread.shape": Schema("uncertainty.shape.Shape", "predictions quantiles"),
    "calibration": Schema("uncertainty.calibration.Calibration", "knots slopes mixing"),
    # Results
    "result": Schema("solvers.Result", "solution status n_iter error solver precision path penalty"),
    "result.status": Schema("solvers.Status"),
    "result.path": Schema("solvers.Path", "parameter values training_error validation_error solution_norm"),
    # Streams
    "stream": Schema("estimators.stream.Stream", "weight rows tuned_at summary history older_summary seed"),
    "stream.history": Schema(
        "selection.drift.History", "older recent n_rows imitated totals compared centered tuned"
    ),
    "stream.reservoir": Schema("data.reservoir.Reservoir", "X Y weights priorities threshold"),
    "stream.summary": Schema(
        "problems.summary.Summary", "weight kept feature_mean target_mean covariance cross"
    ),
    # Encoders
    "encoder": Schema("encoding.encoder.Encoder", "columns owners"),
    "encoder.number": Schema("encoding.columns.Number", f"{_NUMBER} fill"),
    "encoder.date": Schema("encoding.columns.Date", f"{_NUMBER} fill periods order zone"),
    "encoder.category": Schema("encoding.columns.Category", "name levels vectors", texts="levels"),
    # Tables
    "table.model": Schema(
        "tables.model.TableModel",
        "estimator targets training left_out first_index is_sparse",
        texts="targets",
        upgrades={1: table_model},
    ),
    "table.encoding": Schema("model_file.version_1.table_encoding", "columns dtype left_out"),
    "table.array_encoding": Schema("model_file.version_1.array_encoding", "width first_index is_sparse"),
}
# Names in earlier files, for things whose successor takes the same fields.
FORMER_NAMES = {f"table.{kind}": f"encoder.{kind}" for kind in ("number", "date", "category")}


def name_of(kind: type) -> str | None:
    # The class's own name is compared first, so that saving imports nothing new.
    candidates = (name for name, schema in SCHEMAS.items() if schema.place.endswith(f".{kind.__name__}"))
    return next((name for name in candidates if SCHEMAS[name].kind is kind), None)


def is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
