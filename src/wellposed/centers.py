"""Ways to choose the centres, as in `KernelRegressor(centers=KMeans(2000))`."""

from wellposed.selection.centers import KMeans, LeverageScores, PivotedCholesky, Selector, Uniform

__all__ = ["KMeans", "LeverageScores", "PivotedCholesky", "Selector", "Uniform"]
