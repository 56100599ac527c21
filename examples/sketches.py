"""The 273,280 pixels of scikit-learn's photograph of a temple, sketched in eight strips and added up."""

import numpy as np
from sklearn.datasets import load_sample_image

from examples.figures import panels, save
from wellposed import Sketch, mmd_test
from wellposed.kernels import Gaussian, Laplacian

image = load_sample_image("china.jpg") / 255
places, colours = np.indices(image.shape[:2]).reshape(2, -1).T, image.reshape(-1, 3)
strips, rng = np.split(np.arange(len(places)), 8), np.random.default_rng(0)
figure, (original, fitted, palette) = panels(3, height=2.7)

centers = rng.choice(places, 600)
by_place = sum(Sketch(Laplacian(100.0), centers).update(places[rows], colours[rows]) for rows in strips)
smooth = by_place.regressor(penalty=1e-7).predict(places).reshape(image.shape).clip(0, 1)
for axes, picture, title in ((original, image, "The rows"), (fitted, smooth, "The sketch's regressor")):
    axes.imshow(picture)
    axes.set(title=title, xticks=[], yticks=[])

centers = rng.choice(colours, 200)
points, weights = sum(Sketch(Gaussian(0.15), centers).update(colours[rows]) for rows in strips).quadrature(24)
order = points.sum(axis=1).argsort()
palette.bar(range(len(order)), weights[order], color=points[order], edgecolor="gray", linewidth=0.4)
palette.set(title="Weighted colours that stand for all", ylabel="Weight", xticks=[])
save(figure, "sketches")

some, others = rng.choice(colours, (2, 5000))
print(f"Two draws of pixels differ with p = {mmd_test(some, others, random_state=0).pvalue:.2g}")
print(f"With one 5% darker, p = {mmd_test(some, 0.95 * others, random_state=0).pvalue:.2g}")
