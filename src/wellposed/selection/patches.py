"""Patches of neighbouring rows. They show how a fit behaves at its real density, as random rows do not."""

from collections.abc import Iterator

import numpy as np

from wellposed.data.rows import Array

# The patches that a descent draws before it finds the rows' neighbours again.
PATCHES_PER_METRIC = 40
_FARTHEST = 1e4
_PROBE_ROWS, _POWER_STEPS = 256, 2


def cells(points: Array, size: int, rng: np.random.Generator) -> Iterator[Array]:
    """A random partition of the points into compact cells of equal size, at most `size`, in random order.

    Unlike the nearest neighbours of random seeds, cells hold outlying rows as often as central ones.
    """
    points = points.clip(-_FARTHEST, _FARTHEST).astype(np.float32)

    def divide(rows: Array, count: int) -> Iterator[Array]:
        if count == 1:
            yield np.sort(rows)
            return
        own, first = points[rows], count // 2
        cut = len(rows) * first // count
        order = np.argpartition(own @ _long_axis(own, rng), cut)
        halves = [divide(rows[order[:cut]], first), divide(rows[order[cut:]], count - first)]
        del own
        # A cell is divided only when it is drawn from, since few of them may be wanted.
        for side in rng.permutation(count) >= first:
            yield next(halves[int(side)])

    return divide(rng.permutation(len(points)), -(-len(points) // size))


def with_surroundings(points: Array, cell: Array, size: int) -> Array:
    """The rows of a cell, and then the others that are nearest to its middle, `size` in all."""
    offsets = points - points[cell].mean(axis=0)
    squares = np.einsum("ij,ij->i", offsets, offsets)
    squares[cell] = np.inf
    count = min(size, len(points)) - len(cell)
    return np.append(cell, np.argpartition(squares, count)[:count])


def _long_axis(points: Array, rng: np.random.Generator) -> Array:
    """A random direction in which the points spread widely."""
    few = points[rng.integers(len(points), size=_PROBE_ROWS)].astype(float)
    few -= few.mean(axis=0)
    direction = rng.standard_normal(points.shape[1])
    for _ in range(_POWER_STEPS):
        direction = few @ direction @ few
    return np.asarray(direction / (np.linalg.norm(direction) or 1.0), np.float32)
