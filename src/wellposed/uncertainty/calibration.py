"""Turning scores into probabilities, by how rows that were held out fared."""

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import minimize

from wellposed.data.dataset import Dataset
from wellposed.data.rows import Array
from wellposed.losses.logistic import class_scores, log_softmax

# A least-squares score estimates 2p − 1, so its link to log p bends most near −1.
_KNOTS = np.array([-1.3, -1.05, -0.95, -0.85, -0.7, -0.4, 0.0, 0.5, 1.0])
_USUAL_SLOPE = 2.0
_MOST_SCORES = 200_000
_ROWS_PER_CLASS = 200
_MIXING_PRIOR = 10.0


@dataclass(eq=False)
class Calibration:
    """Probabilities are the softmax of one rising, piecewise linear function of each class's score.

    With many held-out rows, each class's log probability is then corrected by those of the others. The
    likeliest class is always the one with the highest score.
    """

    knots: Array
    slopes: Array  # Before each knot, and after the last.
    mixing: Array | None = field(default=None, repr=False)  # A row for each class, and one of offsets.

    def log_probabilities(self, F: Array) -> Array:
        scores = _signed(F)
        linked = self.slopes[0] * scores
        for knot, change in zip(self.knots, np.diff(self.slopes), strict=True):
            linked += change * (scores - knot).clip(0)
        logs = log_softmax(linked)
        if self.mixing is None:
            return logs
        logs += _mixed_features(logs) @ self.mixing
        logs[np.arange(len(logs)), scores.argmax(axis=1)] = logs.max(axis=1) + 1e-6
        return log_softmax(logs)

    @classmethod
    def of_logits(cls, n_outputs: int) -> "Calibration":
        return cls(np.empty(0), np.array([0.5 if n_outputs == 1 else 1.0]))

    @classmethod
    def of_least_squares(cls, F: Array | None = None, held_out: Dataset | None = None) -> "Calibration":
        """The link under which the held-out rows, with scores F, are likeliest."""
        if F is None or held_out is None:
            return cls(np.empty(0), np.array([_USUAL_SLOPE]))
        rows = slice(None, None, 1 + F.size // _MOST_SCORES)
        scores, weights = _signed(F[rows]), held_out.row_weights(rows)
        weights = weights / weights.mean()
        # As in Platt's method, a sample with no mistake is not taken to promise that there are none.
        smoothing = 1 / (len(scores) + 2)
        truth = (class_scores(held_out.targets(rows)) > 0) * (1 - smoothing) + smoothing / scores.shape[1]
        pieces = np.clip(scores[..., None], np.append(-np.inf, _KNOTS), np.append(_KNOTS, np.inf))

        def objective(log_slopes: Array) -> tuple[float, Array]:
            slopes, bends = np.exp(log_slopes), np.diff(log_slopes)
            logs = log_softmax(pieces @ slopes)
            gradient = np.tensordot(weights[:, None] * (np.exp(logs) - truth), pieces, 2) * slopes
            gradient += 2 * (np.append(0, bends) - np.append(bends, 0))
            return bends @ bends - weights @ np.sum(truth * logs, axis=1), gradient

        start = np.full(len(_KNOTS) + 1, np.log(_USUAL_SLOPE))
        best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=[(-3, 5)] * len(start))
        calibration = cls(_KNOTS.copy(), np.exp(best.x.round(4)))
        if F.shape[1] > 1 and len(scores) >= _ROWS_PER_CLASS * F.shape[1]:
            calibration.mixing = _fit_mixing(calibration.log_probabilities(scores), truth, weights)
        return calibration


def _mixed_features(logs: Array) -> Array:
    # Square roots of probabilities are bounded, so that no far row gets a wild correction.
    return np.column_stack([5 * np.exp(logs / 2), np.ones(len(logs))])


def _fit_mixing(logs: Array, truth: Array, weights: Array) -> Array:
    features = _mixed_features(logs)

    def objective(flat: Array) -> tuple[float, Array]:
        mixed = log_softmax(logs + features @ flat.reshape(features.shape[1], -1))
        gradient = features.T @ (weights[:, None] * (np.exp(mixed) - truth))
        value = _MIXING_PRIOR * flat @ flat - weights @ np.sum(truth * mixed, axis=1)
        return value, gradient.ravel() + 2 * _MIXING_PRIOR * flat

    best = minimize(objective, np.zeros(features.shape[1] * logs.shape[1]), jac=True, method="L-BFGS-B")
    return best.x.reshape(features.shape[1], -1)


def _signed(F: Array) -> Array:
    return F if F.shape[1] > 1 else np.hstack([-F, F])
