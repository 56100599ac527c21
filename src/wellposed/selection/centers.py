"""Choosing the centres."""

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Points


def uniform_centers(data: Dataset, count: int, rng: np.random.Generator) -> Points:
    """`count` different rows, drawn by weight and evenly through the data. Fewer if few have weight."""
    if data.weights is None:
        return data.sample(count, rng).X[:]
    rows = data.draw(count, rng)[0]
    while len(rows) < count and np.any((rest := data.without(rows)).row_weights()):
        rows = np.union1d(rows, rest.draw(count - len(rows), rng)[0])
    return data.X[rows]
