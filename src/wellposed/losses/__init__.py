"""Losses: what a fit pays for each prediction."""
