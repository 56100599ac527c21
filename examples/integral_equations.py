"""Two classic Fredholm equations of the first kind, ∫ k(s, t) f(t) dt = g(s), by the midpoint rule."""

import numpy as np


def shaw(n):
    """Light through a slit (Shaw, 1972): severely ill-posed. Returns the points t, the matrix, and f."""
    t = (np.arange(n) + 0.5) * np.pi / n - np.pi / 2
    A = (np.add.outer(np.cos(t), np.cos(t)) * np.sinc(np.add.outer(np.sin(t), np.sin(t)))) ** 2 * np.pi / n
    return t, A, 2 * np.exp(-6 * (t - 0.8) ** 2) + np.exp(-2 * (t + 0.5) ** 2)


def phillips(n):
    """Convolution with a raised cosine (Phillips, 1962): moderately ill-posed."""
    t = (np.arange(n) + 0.5) * 12 / n - 6

    def bump(x):
        return (1 + np.cos(np.pi * x / 3)) * (abs(x) < 3)

    return t, bump(np.subtract.outer(t, t)) * 12 / n, bump(t)


def add_noise(g, share, seed=0):
    """g with white noise whose norm is this share of its own, and that norm."""
    noise, level = np.random.default_rng(seed).standard_normal(g.shape), share * np.linalg.norm(g)
    return g + level * noise / np.linalg.norm(noise), level
