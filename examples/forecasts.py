"""The default kernel carries a trend and a weekly cycle on. Its interval holds an unknown cycle."""

import numpy as np
import pandas as pd

from examples import figures
from wellposed import KernelRegressor


def main():
    rng, steps, known = np.random.default_rng(0), np.arange(170), 120
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=len(steps))})
    cases = {
        "A date column": (days, 20 + 0.08 * steps + 4 * (steps % 7 > 4)),
        "Time as a number": (steps[:, None], 0.3 * steps + 3 * np.sin(steps / 2)),
    }
    figure, axes = figures.panels(2, width=4.8)
    for ax, (title, (X, truth)) in zip(axes, cases.items(), strict=True):
        y = truth + 0.7 * rng.standard_normal(len(steps))
        model = KernelRegressor(random_state=0).fit(X[:known], y[:known])
        ax.fill_between(steps, *model.predict_interval(X), alpha=0.25, linewidth=0, label="95% interval")
        ax.plot(steps, model.predict(X), linewidth=1, label="prediction")
        ax.plot(steps[:known], y[:known], "k.", markersize=3, label="fitted to")
        ax.plot(steps[known:], y[known:], ".", color="C3", markersize=3, label="the future")
        ax.set(title=title, xlabel="days")
    axes[0].legend()
    figures.save(figure, "forecasts")


if __name__ == "__main__":
    main()
