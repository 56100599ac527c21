"""Intervals follow skewed noise of changing size, and open between the settings of a noise-free sweep."""

import numpy as np

from examples import figures
from wellposed import KernelRegressor


def draw_band(ax, across, model, rows):
    ax.fill_between(across, *model.predict_interval(rows), alpha=0.25, label="95% interval")
    ax.plot(across, model.predict(rows), label="prediction")


def response(rows):
    return np.sin(6 * rows[:, 1] + 5 * rows[:, 0]) + 2 * rows[:, 0] ** 2


def main():
    figure, (noisy, swept) = figures.panels(2, width=4.6)
    rng, line = np.random.default_rng(0), np.linspace(0, 1, 200)
    x = rng.uniform(0, 4, 1000)
    y = np.sin(2 * x) + 0.1 * (1 + x) * rng.exponential(size=len(x))
    noisy.plot(x, y, ".", color="0.5", markersize=2)
    draw_band(noisy, 4 * line, KernelRegressor(random_state=0).fit(x[:, None], y), 4 * line[:, None])
    noisy.set(title="Skewed noise that grows with x", xlabel="x", ylabel="y")

    settings = np.linspace(0, 1, 4)
    design = np.array([(a, b) for a in settings for b in np.linspace(0, 1, 61)])
    cut = np.column_stack([line, np.full(len(line), 0.5)])
    draw_band(swept, line, KernelRegressor(random_state=0).fit(design, response(design)), cut)
    swept.plot(line, response(cut), "k:", label="truth")
    swept.plot(settings, response(design[30::61]), "ko", markersize=4)
    swept.set(title="No noise, and four settings of one input", xlabel="setting")
    swept.legend()
    figures.save(figure, "intervals")


if __name__ == "__main__":
    main()
