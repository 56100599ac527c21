"""Refusing a plan that does not fit in memory."""

from wellposed.data.dataset import Dataset
from wellposed.engines.base import Engine
from wellposed.memory import NotEnoughMemory, format_size
from wellposed.solvers import Solver
from wellposed.solvers.costs import most_centers, nystrom_bytes, vector_bytes


def check_centers_fit(n_centers: int | None, solver: Solver, data: Dataset, engine: Engine) -> None:
    """Refuse a number of centres that the solver could not hold. None is the exact problem."""
    count = data.n_rows if n_centers is None else n_centers
    # An eigendecomposition runs on the host. It holds the matrix, and twice as much to work in.
    spectral_bytes = 24 * solver.spectral

    def in_all(size: int, exact: bool = n_centers is None) -> int:
        if exact or not solver.needs_factor:
            return vector_bytes(size, data) + (spectral_bytes or 8 * solver.holds_matrix) * size**2
        return nystrom_bytes(size, data, engine) + spectral_bytes * size**2

    def in_any_form(size: int) -> int:
        return max(in_all(size), in_all(size, exact=False), nystrom_bytes(size, data, engine))

    def on_host(size: int) -> int:
        return vector_bytes(size, data, copies=1) + spectral_bytes * size**2

    for holder, needed in ((engine, in_all(count)), (engine.host, on_host(count))):
        if not holder.holds(needed):
            fitting = min(most_centers(in_any_form, engine.memory), most_centers(on_host, engine.host.memory))
            raise NotEnoughMemory(
                f"{count:,} centres need {format_size(needed)} of {holder.memory_name}, but "
                f"{format_size(holder.memory)} is available. Use centers={fitting} or fewer."
            )
