"""Setting a loss's "auto" widths, such as Huber's threshold, when there is no search to take them from."""

import dataclasses

import numpy as np

from wellposed.data.dataset import Dataset
from wellposed.engines.base import Engine
from wellposed.engines.cpu.threads import blas_threads
from wellposed.fitting import Plan, Stopping, fit
from wellposed.losses import Loss
from wellposed.parameters import named_rng

_PILOT_ROWS, _PILOT_CENTERS, _PILOT_ROUNDS = 4000, 400, 3
_PILOT_STOPPING = Stopping(tol=0.1, max_iter=8, counted=True)


@blas_threads(1)
def choose_widths(plan: Plan, data: Dataset, engine: Engine) -> Loss:
    """The plan's loss, with its widths set by small pilot fits.

    The first widths come from the best constant, and each fit narrows them for the next. Residuals are
    taken on held-out rows, since a fit may pass through its own.
    """
    loss, rng = plan.loss, named_rng(plan.seed, "pilot")
    sample = data.sample(_PILOT_ROWS, rng).in_memory()
    chosen = loss.with_widths(sample, loss.constant(sample))
    if sample.n_rows < 20:
        return chosen
    held = rng.permutation(sample.n_rows) < sample.n_rows // 4
    training, held_out = sample.take(np.flatnonzero(~held)), sample.take(np.flatnonzero(held))
    centers = training.X if plan.centers is None else plan.centers
    centers = centers[np.sort(rng.permutation(centers.shape[0])[:_PILOT_CENTERS])]
    engine.expect(data.n_rows * centers.shape[0])
    pilot, model = dataclasses.replace(plan, centers=centers, stopping=_PILOT_STOPPING, verbose=False), None
    for _ in range(_PILOT_ROUNDS):
        model, _ = fit(dataclasses.replace(pilot, loss=chosen), training, engine, previous=model)
        chosen = loss.with_widths(held_out, model.predict(held_out.X, engine))
    return chosen
