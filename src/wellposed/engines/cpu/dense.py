"""Products with a stored matrix and its transpose, in one reading of it, since memory is what bounds them."""

import numpy as np

from wellposed.data.rows import Array
from wellposed.engines.cpu.compiling import specialized
from wellposed.engines.cpu.threads import Threads

_TASK_ENTRIES = 2**24


def there_and_back(A: Array, v: Array, u: Array, threads: Threads) -> tuple[Array, Array, Array]:
    """A v, Aᵀ A v and Aᵀ u, for a float64 matrix in row order and two vectors."""
    sweep = specialized(_sweep, "dense", fastmath=frozenset({"reassoc", "contract"}))
    image, v, u, A = np.empty(len(A)), np.array(v), np.array(u), A.view()
    A.flags.writeable = False  # Read-only and writable arrays would be two signatures.

    def band(rows: slice) -> Array:
        back = np.zeros((2, A.shape[1]))
        sweep(A[rows], v, u[rows], image[rows], back[0], back[1])
        return back

    first, *others = threads.map(band, threads.split(len(A), 4 + _TASK_ENTRIES // A.shape[1], multiple=4))
    image_back, u_back = sum(others, first)
    return image, image_back, u_back


def _sweep(A: Array, v: Array, u: Array, image: Array, image_back: Array, u_back: Array) -> None:
    """Four rows at a time come from memory, and then from the cache. Those past the end count as zero."""
    n = len(A)
    for i in range(0, n, 4):
        a0, a1, a2, a3 = A[i], A[min(i + 1, n - 1)], A[min(i + 2, n - 1)], A[min(i + 3, n - 1)]
        f0 = f1 = f2 = f3 = 0.0
        for j in range(len(v)):
            f0, f1, f2, f3 = f0 + a0[j] * v[j], f1 + a1[j] * v[j], f2 + a2[j] * v[j], f3 + a3[j] * v[j]
        for r in range(min(4, n - i)):
            image[i + r] = (f0, f1, f2, f3)[r]
        u0 = u[i]
        f1, u1 = (f1, u[i + 1]) if i + 1 < n else (0.0, 0.0)
        f2, u2 = (f2, u[i + 2]) if i + 2 < n else (0.0, 0.0)
        f3, u3 = (f3, u[i + 3]) if i + 3 < n else (0.0, 0.0)
        for j in range(len(v)):
            c0, c1, c2, c3 = a0[j], a1[j], a2[j], a3[j]
            image_back[j] += f0 * c0 + f1 * c1 + f2 * c2 + f3 * c3
            u_back[j] += u0 * c0 + u1 * c1 + u2 * c2 + u3 * c3
