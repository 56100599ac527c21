"""Pictures of paths and spectra. Each function draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wellposed.diagnostics import Spectrum
from wellposed.solvers import Path, Result

try:
    from matplotlib import pyplot
    from matplotlib.axes import Axes
except ImportError as error:
    raise ImportError("wellposed.plots needs Matplotlib: pip install 'wellposed[plot]'") from error

__all__ = ["effective_dimension", "filters", "l_curve", "path", "picard", "spectrum"]


def path(fitted: Any, ax: Axes | None = None) -> Axes:
    """Errors against the iteration or the penalty, for a fitted estimator or the result of `solve`."""
    tried, chosen = _path_and_choice(fitted)
    ax = _axes(ax, tried.parameter, "mean squared error")
    for label, errors in (("training", tried.training_error), ("validation", tried.validation_error)):
        if len(errors):
            ax.plot(tried.values, errors, label=label, marker="o" if len(errors) == 1 else None)
            if np.any(errors < 0):  # A user's own score.
                ax.set(yscale="linear", ylabel="error")
    ax.axvline(chosen, color="grey", linestyle=":", label="chosen")
    ax.legend()
    return ax


def l_curve(result: Result, ax: Axes | None = None) -> Axes:
    """The solution's norm against the residual along the path of `solve`, with the chosen point marked."""
    tried, chosen = _path_and_choice(result)
    if not len(tried.solution_norm):
        raise ValueError("This path has no solution norms. The L-curve is drawn for a result of `solve`.")
    ax = _axes(ax, "root mean squared residual", "solution norm")
    residuals, at = np.sqrt(tried.training_error), np.argmin(abs(np.log(tried.values / max(chosen, 1e-300))))
    ax.plot(residuals, tried.solution_norm)
    ax.plot(residuals[at], tried.solution_norm[at], "o", label=f"{tried.parameter} {chosen:.3g}")
    # The ends of a path run through many powers of ten, which would squeeze the corner out of sight.
    if (norm := tried.solution_norm[at]) > 0:
        low, high = ax.get_ylim()
        ax.set_ylim(max(low, norm / 30), min(high, norm * 1000))
    ax.legend()
    return ax


def filters(eigenvalues: ArrayLike, factors: Mapping[str, ArrayLike], ax: Axes | None = None) -> Axes:
    """Some results of `diagnostics.filter_factors`, by their labels."""
    ax = _axes(ax, "eigenvalue", "share of the data fitted", yscale="linear")
    for label, shares in factors.items():
        ax.plot(eigenvalues, shares, label=label)
    ax.legend()
    return ax


def spectrum(spectrum: Spectrum, ax: Axes | None = None) -> Axes:
    ax = _axes(ax, "index", "eigenvalue")
    ax.plot(1 + np.arange(len(spectrum.eigenvalues)), spectrum.eigenvalues, ".-")
    return ax


def picard(spectrum: Spectrum, ax: Axes | None = None) -> Axes:
    """Where the data's coefficients stop falling faster than the singular values, they are noise."""
    if spectrum.coefficients is None:
        raise ValueError("A Picard plot needs the data. Pass g or y when taking the spectrum.")
    ax = _axes(ax, "index", "size", xscale="linear")
    index, values = 1 + np.arange(len(spectrum.eigenvalues)), spectrum.singular_values
    ax.plot(index, values, label="singular value")
    ax.plot(index, spectrum.coefficients, ".", label="data coefficient")
    ax.plot(index, spectrum.coefficients / values, ".", label="their ratio")
    ax.locator_params(axis="x", integer=True)
    ax.legend()
    return ax


def effective_dimension(
    spectrum: Spectrum, penalties: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    if penalties is None:
        penalties = np.geomspace(spectrum.eigenvalues[-1], spectrum.eigenvalues[0], 100)
    ax = _axes(ax, "penalty", "effective dimension", yscale="linear")
    ax.plot(penalties, spectrum.effective_dimension(penalties))
    return ax


def _path_and_choice(fitted: Any) -> tuple[Path, float]:
    result = getattr(fitted, "result_", fitted)
    if (tried := getattr(result, "path", None)) is None:
        raise ValueError("There is no path to draw. It takes a fit that iterated, or that chose its penalty.")
    penalty = getattr(fitted, "penalty_", result.penalty)
    return tried, float(np.median(penalty)) if tried.parameter == "penalty" else result.n_iter


def _axes(ax: Axes | None, across: str, up: str, xscale: str = "log", yscale: str = "log") -> Axes:
    ax = ax or pyplot.subplots(layout="constrained")[1]
    ax.set(xlabel=across, ylabel=up, xscale=xscale, yscale=yscale)
    return ax
