"""Posterior variances, and their calibration on held-out rows."""
