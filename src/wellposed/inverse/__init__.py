"""The same regularizers, for any linear inverse problem A f = g."""

from wellposed.inverse.solving import solve

__all__ = ["solve"]
