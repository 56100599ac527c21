"""Stochastic gradient descent with the largest eigenvalues flattened, in memory linear in the centres."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import linalg

from wellposed.data.rows import Array
from wellposed.parameters import check_count, given
from wellposed.problems.base import Problem
from wellposed.problems.batches import batches_of
from wellposed.problems.projected import ProjectedProblem
from wellposed.solvers.base import Step
from wellposed.solvers.lanczos import eigenvalue_bound, least_curvature
from wellposed.solvers.stochastic import PROBE_ROWS, SGD, Schedule, draw

_PROJECTION_PASSES = 2


@dataclass(eq=False, repr=False)
class EigenPro(SGD):
    """SGD preconditioned as by Ma and Belkin, so that large batches can take large steps.

    The largest `rank` eigenvalues, estimated from `preconditioner_rows` rows, are lowered to the next one.
    """

    average: bool = True
    rank: int | str = "auto"
    preconditioner_rows: int | str = "auto"

    needs_factor = False
    needs_kernel = True
    patience = 3
    default_max_iter = 500

    def check(self) -> None:
        super().check()
        for name, least in (("rank", 0), ("preconditioner_rows", 1)):
            check_count(name, given(getattr(self, name), least), least)

    def iterates(self, problem: Problem, start: Step | None, tol: float) -> Iterator[Step]:
        if isinstance(problem, ProjectedProblem):
            return self._projecting(problem, start)
        return super().iterates(problem, start, tol)

    def schedule(self, problem: Problem) -> Schedule:
        batches = batches_of(problem)
        n = batches.n_rows
        # The eigenvectors take time s³, which is kept near that of a pass.
        size = given(self.preconditioner_rows, np.clip(n ** (2 / 3) * 2, 256, 3000))
        sample = draw(n, int(size), problem.rng("preconditioner"))
        size = len(sample)
        rank = min(size - 1, int(given(self.rank, size // 8)))
        values, vectors = linalg.eigh(
            batches.gram(sample, sample).T, overwrite_a=True, subset_by_index=(size - rank - 1, size - 1)
        )
        row = max(batches.largest_row() + problem.penalty.max(), least_curvature(problem) / n)
        # Past this batch size, the next eigenvalue and not the single rows would limit the step.
        critical = size * row / values[0] if values[0] > 0 else n
        batch = given(self.batch_size, np.clip(critical, 16, min(PROBE_ROWS, 16 + n // 16)))
        n_batches = -(-n // int(batch))
        # Lowering eigenvalues further than the batch can use would only slow their directions.
        level = max(values[0], size * row * n_batches / (2 * n), np.finfo(float).tiny)
        flattened = values > level
        vectors = vectors[:, flattened] * np.sqrt((1 - level / values[flattened]) / values[flattened])

        def precondition(rows: Array, direction: Array) -> None:
            direction[sample] -= vectors @ (vectors.T @ batches.gram_times(sample, rows, direction[rows]))

        if step_size := given(self.step_size):
            return Schedule(batches, n_batches, float(step_size), precondition)
        # The sample's own eigenvalues flatter it, so the curvature is measured on a fresh batch.
        rows = draw(n, min(PROBE_ROWS, -(-n // n_batches)), problem.rng("probe"))
        removed = vectors.T @ batches.gram(sample, rows)
        remaining = batches.gram(rows, rows) - removed.T @ removed
        top = eigenvalue_bound(remaining.dot, len(rows), problem.rng("lanczos")) + problem.penalty.max()
        curvature = max(top * n / len(rows), row * n_batches, least_curvature(problem))
        return Schedule(batches, n_batches, 1 / curvature if curvature > 0 else 1.0, precondition)

    def _projecting(self, problem: ProjectedProblem, start: Step | None) -> Iterator[Step]:
        """With centres of its own, a model learns from a chunk of rows as if they were centres too.

        What it learnt is then moved to its own centres, by interpolating it there with the same method.
        """
        interpolation = problem.interpolation()
        schedule, passes = self.schedule(interpolation), 0
        x = problem.zeros() if start is None else start.solution
        if start is not None and start.state:
            x, passes = start.state["last"], int(start.state["passes"])
        while True:
            rng = problem.rng(f"pass {passes}")
            total, misfit, chunks = np.zeros_like(x), np.zeros(x.shape[1]), problem.chunks(rng, self.shuffle)
            for rows in chunks:
                remainder, errors = problem.remainder(rows, x, rng)
                learnt = next(self.passes(self.schedule(remainder), remainder, None))
                aimed = interpolation.aimed_at(remainder.model(learnt.solution), rng)
                steps = self.passes(schedule._replace(batches=batches_of(aimed)), aimed, None)
                moved = next(islice(steps, _PROJECTION_PASSES - 1, None))
                x = x + problem.stack(aimed.model(moved.solution))
                total, misfit = total + x, misfit + errors
            passes += 1
            answer = total / len(chunks) if self.average else x
            yield Step(answer, state={"last": x, "misfit": misfit, "passes": np.array(passes)})
