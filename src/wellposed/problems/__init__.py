"""Learning as a linear system: weights, the intercept, the preconditioner, and the way back to a model."""
