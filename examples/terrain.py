"""A map from scattered heights: the exact fit to every point, its standard deviation, and one draw."""

import numpy as np
from matplotlib import cbook

from examples import figures
from wellposed import KernelRegressor


def elevations():
    """The pixels of Matplotlib's elevation model of the Jacksboro fault, and their heights in metres."""
    heights = cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"]
    return np.indices(heights.shape).reshape(2, -1).T.astype(float), heights.ravel().astype(float)


def main():
    X, y = elevations()
    is_shown = (X[:, 0] < 240) & (X[:, 1] < 240)
    X, y = X[is_shown], y[is_shown]
    is_known = (np.random.default_rng(0).random(len(y)) < 0.5) & (np.linalg.norm(X - [150, 110], axis=1) > 25)
    model = KernelRegressor(random_state=0).fit(X[is_known], y[is_known])
    mean, std = model.predict(X, return_std=True)

    figure, axes = figures.panels(4, width=2.9, height=3.2)
    heights = {"cmap": "terrain", "vmin": y.min(), "vmax": y.max()}
    maps = [
        (f"{is_known.sum():,} heights, with a hole", np.where(is_known, y, np.nan), heights),
        ("Prediction", mean, heights),
        ("One draw", model.sample_y(X)[:, 0], heights),
        ("Standard deviation", std, {"cmap": "magma", "norm": "log"}),
    ]
    for ax, (title, values, style) in zip(axes, maps, strict=True):
        image = ax.imshow(values.reshape(240, 240), interpolation="nearest", **style)
        figure.colorbar(image, ax=ax, location="bottom", label="metres", shrink=0.9)
        ax.set_title(title)
        ax.set_axis_off()
    figures.save(figure, "terrain")


if __name__ == "__main__":
    main()
